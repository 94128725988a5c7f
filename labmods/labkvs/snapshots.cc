#include "snapshots.hpp"

#include <sys/random.h>

#include <algorithm>
#include <csignal>

namespace weir::labkvs {
namespace {

/// Each snapshot adds to the work of every write.
constexpr size_t most_snapshots = 16;
constexpr Duration check_interval = 1s;
constexpr Duration longest_unused = 1h;

bool has_ended(uint32_t pid) { return pid != 0 && ::kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH; }

}  // namespace

Snapshot::Snapshot(const Superblock& superblock, Contents& present)
    : present_{present}, saved_{std::make_shared<Contents>(superblock, present.segments)} {
  present_.saved.push_back(saved_);
}

Snapshot::~Snapshot() {
  saved_->clear();
  std::erase(present_.saved, saved_);
}

void Snapshot::preserve(const Entry& entry, std::string_view key) {
  if (entry.action == Entry::Action::erase_onward) {
    present_.visit_onward(key, entry.size, [this](Item& item) { preserve(item.key(), &item, false); });
  } else if (entry.piece == 0) {
    preserve(key, present_.index.find(key), entry.action == Entry::Action::set_piece);
  }
}

void Snapshot::preserve(std::string_view key, Item* item, bool is_put) {
  if (saved_->index.find(key) != nullptr) return;
  if (item == nullptr) {
    if (is_put) added_.emplace(key);
  } else if (const auto added = added_.find(key); added != added_.end()) {
    if (!is_put) added_.erase(added);
  } else {
    for (size_t piece = 0; piece < present_.piece_count(item->size); ++piece) {
      saved_->apply(present_.entry_of(*item, piece), key);
    }
  }
}

Item* Snapshot::find(std::string_view key) const {
  if (Item* item = saved_->index.find(key)) return item;
  return added_.contains(key) ? nullptr : present_.index.find(key);
}

std::string_view Snapshot::saved_from(std::string_view first, std::string_view skipped) const {
  std::string_view found;
  saved_->index.visit_from(first, [&](const Item& item) {
    if (item.key() != skipped) found = item.key();
    return found.empty();
  });
  return found;
}

void Snapshot::visit_from(std::string_view first, const std::function<bool(std::string_view)>& visit) const {
  std::string_view saved = saved_from(first, {});
  bool goes_on = true;
  present_.index.visit_from(first, [&](const Item& item) {
    for (; goes_on && !saved.empty() && saved < item.key(); saved = saved_from(saved, saved)) goes_on = visit(saved);
    if (goes_on && saved != item.key() && !added_.contains(item.key())) goes_on = visit(item.key());
    return goes_on;
  });
  for (; goes_on && !saved.empty(); saved = saved_from(saved, saved)) goes_on = visit(saved);
}

Snapshots::Snapshots(Executor& executor, const Superblock& superblock, Contents& present, std::function<void()> on_end)
    : executor_{executor},
      superblock_{superblock},
      present_{present},
      on_end_{std::move(on_end)},
      timer_{[](void* self) { static_cast<Snapshots*>(self)->expire(); }, this} {}

/// The number is random, so that it means nothing to a store that has been restarted.
int64_t Snapshots::begin(const Caller& reader) {
  expire();
  if (all_.size() >= most_snapshots) return -EBUSY;
  uint64_t number = 0;
  while (::getrandom(&number, sizeof number, 0) != sizeof number) continue;
  number = number >> 1U | 1U;
  Snapshot& snapshot = all_.try_emplace(number, superblock_, present_).first->second;
  snapshot.reader_pid = reader.pid;
  snapshot.used_at = executor_.now();
  executor_.set(timer_, executor_.now() + check_interval);
  return static_cast<int64_t>(number);
}

void Snapshots::end(uint64_t number) {
  if (all_.erase(number) > 0) on_end_();
}

const Snapshot* Snapshots::use(uint64_t number) {
  const auto found = all_.find(number);
  if (found == all_.end()) return nullptr;
  found->second.used_at = executor_.now();
  return &found->second;
}

bool Snapshots::drop_largest() {
  if (all_.empty()) return false;
  end(std::ranges::max_element(all_, {}, [](const auto& each) { return each.second.saved_bytes(); })->first);
  return true;
}

void Snapshots::expire() {
  const auto is_abandoned = [this](const auto& each) {
    return has_ended(each.second.reader_pid) || executor_.now() - each.second.used_at > longest_unused;
  };
  if (std::erase_if(all_, is_abandoned) > 0) on_end_();
  if (!all_.empty()) executor_.set(timer_, executor_.now() + check_interval);
}

}  // namespace weir::labkvs
