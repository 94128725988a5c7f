// Calls that the store's shared cache answers, with no request. Each returns nothing where the cache cannot say, and
// leaves every error but a missing name to the store.
#pragma once

#include <optional>
#include <weir/cached_files.hpp>

#include "calls.hpp"

namespace weir::intercept::store {

/// For a stat, an access, a readlink, or an open for reading of the own file `opened`. `path` starts at `node`.
std::optional<int64_t> call_on_cache(Store& store, uint64_t node, std::string_view path, FileCall& file_call,
                                     OpenFile* opened = nullptr);
std::optional<size_t> read_from_cache(Store& store, uint64_t node, std::span<const iovec> parts, uint64_t offset);
/// `room` gives memory for so many bytes, or null.
std::optional<size_t> list_from_cache(Store& store, uint64_t node, FunctionRef<std::byte*(size_t size)> room);

}  // namespace weir::intercept::store
