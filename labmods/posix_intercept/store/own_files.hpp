// The files that this process keeps open by itself, in chunks of a store's <weir/caller_table.hpp>. Opening one for
// reading and closing one take no request. None can pass to another process: see sharing.hpp.
#pragma once

#include <optional>
#include <weir/caller_table.hpp>

namespace weir::intercept::store {

struct Store;

/// Returns the place of a new file with those flags, a handle and one descriptor; nothing if there is no room.
std::optional<uint32_t> take_own_file(Store& store, CallerTable::Header& table, uint32_t flags);
OpenFile& own_file(uint32_t place);
void add_descriptor_of_own_file(uint32_t place);
/// The file is closed with its last descriptor.
void drop_descriptor_of_own_file(uint32_t place);
/// The child of a fork does not have the chunks.
void forget_own_files();

}  // namespace weir::intercept::store
