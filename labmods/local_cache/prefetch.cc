// What the runtime's threads do for a cache: they copy large files, and they repair and sweep it.
#include "directory.hpp"
#include "local_cache.hpp"

namespace weir::labmods {
namespace {

using namespace caching;

template <size_t size>
std::string text_in(const std::array<char, size>& room) {
  return {room.data(), ::strnlen(room.data(), size - 1)};
}

void copy_file(const LocalCache& module, const Prefetch& wanted, Context& context, Background& background) {
  const std::string path = text_in(wanted.path);
  const std::string job = text_in(wanted.job);
  const Caller caller{.user = module.owner, .group = ::getegid(), .pid = wanted.process, .job = job};
  const Request cause{
      .channel = wanted.channel, .options_channel = wanted.options_channel, .path = path, .caller = &caller};
  int error = 0;
  const Index index = Index::open(background, context.text(module.folder), context.now(), error);
  // Any user of the stack can ask. Only the cache's owner can have made an entry.
  Found found = index ? index.find(index.key_of(path)) : Found{};
  if (!found) return;
  Folder folder{background, context.host(), context.text(module.folder), index};
  Fetcher fetcher{background, folder, context.shared<LocalCache::Shared>(), module.ttl, cause};
  if (!is_fresh(index, found, path, module.ttl, context.now())) found = fetcher.look_up();
  if (found && S_ISREG(found.record.attributes.mode)) fetcher.fetch(found);
}

}  // namespace

void LocalCache::background(Context& context, Background& background) const {
  auto& shared = context.shared<Shared>();
  const uint32_t wakes = shared.wakes;
  const std::filesystem::path path{context.text(folder)};
  if (int error = 0; shared.unknown_change.load() != Instant{})
    note_unknown_change(shared, Index::open(background, path.native(), context.now(), error));
  for (Prefetch& each : shared.prefetches) {
    if (auto ready = Prefetch::State::ready; !each.state.compare_exchange_strong(ready, Prefetch::State::taken))
      continue;
    copy_file(*this, each, context, background);
    each.state = Prefetch::State::free;
    return;
  }
  if (shared.needs_sweep.exchange(false)) return sweep(path, context.host(), shared);
  if (shared.needs_repair.exchange(false)) {
    shared.needs_sweep = prepare(path, context.host()) == 0;
    return;
  }
  background.wait(shared.wakes, wakes);
}

}  // namespace weir::labmods
