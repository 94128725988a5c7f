// `weir cache fill`: copying trees into a cache, with many requests in flight.
#pragma once

#include <filesystem>
#include <optional>
#include <weir/context.hpp>
#include <weir/result.hpp>

namespace weir::cli {

/// The machine's clock, for a cache that is used with no stack.
Host& cache_clock();

struct FillOptions {
  std::filesystem::path folder;
  std::optional<Bytes> size;
  Duration ttl;
  uint32_t jobs;
};

/// Shows its progress and its outcome on standard error, and returns the exit status. `sources` have no links.
Result<int> fill_cache(const FillOptions& options, const std::vector<std::string>& sources);

}  // namespace weir::cli
