// A cache's directory as a whole: checking, making, repairing and clearing it. For the runtime and for `weir cache`.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <weir/result.hpp>

#include "fetcher.hpp"

namespace weir::labmods::caching {

/// For a process with no stack of its own. A `weir run` around it governs its calls as usual.
class PlainCalls final : public Blocking {
 public:
  bool admit(const Request& /*request*/) override { return true; }
  void say(std::string_view /*message*/) override {}

 private:
  long make_call(long number, const std::array<long, 6>& all) override {
    const long result = ::syscall(number, all[0], all[1], all[2], all[3], all[4], all[5]);
    return result == -1 ? -errno : result;
  }
};

/// Whether `directory`, which has no links and need not exist, may hold this user's cache. It changes nothing.
Result<> check_directory(const std::filesystem::path& directory);
Result<> check_size(Bytes size);
/// Refuses a cache that lies within `source`, or around it.
Result<> check_apart(const std::string& directory, const std::string& source);

/// Makes the folder and its index if need be, and recovers after a restart of the machine. Returns 0 or an errno.
int prepare(const std::filesystem::path& folder, Host& clock);
/// Sets what depends on the cache's disk. With no `size`, the limit is half of the room that is free for the cache.
void set_limits(Usage& usage, const std::filesystem::path& folder, Host& clock, std::optional<Bytes> size);
/// Evicts down to the limit, and removes what killed processes and earlier indexes have left.
void sweep(const std::filesystem::path& folder, Host& clock, Usage& usage);

/// Forgets all that lies within `source`. Returns the room that is freed.
Result<Bytes> forget(const std::filesystem::path& folder, Host& clock, std::string_view source);
/// Removes all that Weir has made in the folder, and the folder if that was all.
Result<> remove_cache(const std::filesystem::path& folder);

}  // namespace weir::labmods::caching
