#include "client/cached_values.hpp"

namespace weir::native {

std::optional<size_t> CachedValues::read(std::string_view key, uint64_t offset, std::span<std::byte> room) const {
  const guest::MappedCache* cache = live();
  const SharedCache::Entry entry = cache != nullptr ? cache->find({.text = key}) : SharedCache::Entry{};
  if (!entry) return std::nullopt;
  const std::span rest = entry.value.subspan(std::min<uint64_t>(offset, entry.value.size()));
  const size_t size = std::min(rest.size(), room.size());
  std::copy_n(rest.data(), size, room.data());
  if (!cache->is_current(entry)) return std::nullopt;
  cache->count_read(size);
  return size;
}

std::optional<size_t> CachedValues::size_of(std::string_view key) const {
  const guest::MappedCache* cache = live();
  const SharedCache::Entry entry = cache != nullptr ? cache->find({.text = key}) : SharedCache::Entry{};
  if (!entry || !cache->is_current(entry)) return std::nullopt;
  cache->count_metadata();
  return entry.value.size();
}

void CachedValues::attach() {
  if (reader_.live() != nullptr) return;
  if (header_ == nullptr && !is_mapping_.exchange(true)) map_state();
  const StateHeader* header = header_;
  if (header == nullptr) return;
  reader_.attach(*header, is_privileged_, [this](SegmentName::Part part) {
    Result<Descriptor> opened = source_.open_segment(part);
    return guest::ScopedDescriptor{opened ? opened->release() : -EIO};
  });
}

void CachedValues::after_fork_in_child() {
  reader_.after_fork_in_child();
  is_mapping_ = header_ != nullptr;
}

void CachedValues::map_state() {
  const Result<Descriptor> file = source_.open_segment(SegmentName::Part::state);
  Result<Mapping> state = file ? Mapping::of(*file, PROT_READ, sizeof(StateHeader)) : Failure{file.error()};
  struct stat status {};
  if (!state || ::fstat(file->get(), &status) != 0) {
    is_mapping_ = false;
    return;
  }
  is_privileged_ = ::geteuid() == 0 || ::geteuid() == status.st_uid;
  header_ = reinterpret_cast<const StateHeader*>(state_.emplace(std::move(*state)).bytes().data());
}

}  // namespace weir::native
