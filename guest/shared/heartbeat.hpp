// A runtime's sign of life, for clients that wait for an answer on its socket. Freestanding.
#pragma once

#include "guest/shared/layout.hpp"

namespace weir {

/// Within the namespace's page, past the NamespaceSegment. The page of an earlier version has zeroes there.
inline constexpr size_t heartbeat_offset = 2048;
inline constexpr size_t namespace_size = heartbeat_offset + sizeof(uint32_t);
static_assert(sizeof(NamespaceSegment) <= heartbeat_offset);

/// Changes whenever the runtime serves a call, and several times a second while calls wait for a stack.
inline std::atomic<uint32_t>& heartbeat_of(const NamespaceSegment& names) {
  auto* page = reinterpret_cast<std::byte*>(const_cast<NamespaceSegment*>(&names));
  return *reinterpret_cast<std::atomic<uint32_t>*>(page + heartbeat_offset);
}

}  // namespace weir
