// Stream sockets, non-blocking and closed on exec. A path may be longer than a socket address has room for.
#pragma once

#include <filesystem>
#include <span>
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
/// Whether the other end has closed the connection or finished writing.
bool has_stopped_sending(int socket);

/// As send(2) with MSG_NOSIGNAL. The descriptors travel with the first byte.
ssize_t send_with_descriptors(int socket, std::string_view bytes, std::span<const int> descriptors);

}  // namespace weir
