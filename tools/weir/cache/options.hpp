// The options that `weir run` and `weir cache` share.
#pragma once

#include "tools/weir/command.hpp"

namespace weir::cli {

inline constexpr Option cache_size_option{"--cache-size", "SIZE",
                                          "The most that the cache may take; by default half of the room that is free"};
inline constexpr Option cache_ttl_option{
    "--cache-ttl", "TIME", "How soon others' changes are seen: 60s by default, or forever for data that never changes"};

/// The options of the module `local_cache` that --cache and its like ask for, checked; null without --cache.
/// `sources` have no links.
Result<Value> cache_options(const Arguments& arguments, const std::vector<std::string>& sources);

}  // namespace weir::cli
