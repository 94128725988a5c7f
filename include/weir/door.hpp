#pragma once

#include <weir/stack_environment.hpp>

namespace weir {

/// What a signal has made of the program that waits for a request.
enum class CallerState : uint8_t { waiting, told_to_stop, dying };

/// The entrance of a door whose callers wait in the kernel, where no signal ends their wait.
class DoorEntrance : public Entrance {
 public:
  /// Asked again and again while `call` or `ask` waits, on the thread that does.
  CallerState (*caller_state)(const Caller& caller) = nullptr;
};

}  // namespace weir
