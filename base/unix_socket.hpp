// Stream sockets, non-blocking and closed on exec. A path may be longer than a socket address has room for.
#pragma once

#include <filesystem>
#include <string_view>
#include <weir/result.hpp>
#include <weir/units.hpp>

#include "base/descriptor.hpp"

namespace weir {

/// Replaces a socket that is there already. Whoever can reach the directory can connect.
Result<Descriptor> listen_at(const std::filesystem::path& path);

/// `name` is without the leading NUL, and the address ends where it does.
Result<Descriptor> listen_abstract(std::string_view name);

/// The fault is `not_found` if nothing listens there. `timeout` is for a listener whose queue is full.
Result<Descriptor> connect_to(const std::filesystem::path& path, Duration timeout);

Result<Descriptor> connect_abstract(std::string_view name);

/// Whether the other end has closed the connection, and not merely finished writing.
bool has_hung_up(int socket);

}  // namespace weir
