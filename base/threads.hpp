#pragma once

#include <functional>
#include <thread>

namespace weir {

/// Starts a thread that takes no signal but its own faults. Throws if it cannot.
std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace weir
