// The runtime's half of local_cache: from options to a cache that is ready.
#include <linux/futex.h>

#include <climits>
#include <weir/quantity.hpp>

#include "directory.hpp"
#include "local_cache.hpp"

namespace weir {

using labmods::caching::TimeToLive;

Result<TimeToLive> Codec<TimeToLive>::read(const Value& value, Warnings& warnings) {
  if (value.text == "forever") return TimeToLive{labmods::caching::forever};
  Result<Duration> time = Codec<Duration>::read(value, warnings);
  if (!time)
    return bad_input(time.error().where, time.error().message + "; for data that never changes, write forever");
  return TimeToLive{*time};
}

Value Codec<TimeToLive>::write(TimeToLive ttl) {
  return ttl.time == labmods::caching::forever ? Value{"forever"} : Codec<Duration>::write(ttl.time);
}

namespace labmods {

Result<> LocalCache::configure(const Options& wanted, Setup& setup) {
  const std::string directory = WEIR_TRY(setup.resolve(wanted.directory));
  const std::string source = setup.mount_point();
  // Every directory lies in the root. A classifier then chooses what is cached, and the cache's own files never are.
  Result<> usable = source == "/" && directory != "/" ? Result<>{} : caching::check_apart(directory, source);
  if (usable) usable = caching::check_directory(directory);
  if (!usable) return bad_input(wanted.directory.where, usable.error().message);
  if (wanted.size) usable = caching::check_size(wanted.size->value);
  if (!usable) return bad_input(wanted.size->where, usable.error().message);
  const std::string path = directory + '/' + caching::folder_name;
  folder = setup.store(std::span<const char>{path});
  ttl = wanted.ttl.time;
  owner = ::geteuid();
  return {};
}

void LocalCache::activate(const Options& wanted, Context& context,
                          const std::map<std::string, ChannelId>& /*channels*/) const {
  auto& shared = context.shared<Shared>();
  const std::filesystem::path path{context.text(folder)};
  shared.activated_at = context.now();
  struct stat index {};
  int error = 0;
  caching::PlainCalls kernel;
  if (::stat((path / caching::index_file).c_str(), &index) == 0 &&
      !caching::Index::open(kernel, path.native(), context.now(), error)) {
    shared.note_problem(error);
  }
  if (error = caching::prepare(path, context.host()); error != 0) shared.note_problem(error);
  const Bytes earlier = shared.size_limit;
  caching::set_limits(shared, path, context.host(), wanted.size ? std::optional{wanted.size->value} : std::nullopt);
  if (earlier != 0_B && earlier <= shared.size_limit.load()) return;
  shared.needs_sweep = true;
  ++shared.wakes;
  kernel.call(SYS_futex, &shared.wakes, FUTEX_WAKE, INT_MAX);
}

}  // namespace labmods
}  // namespace weir
