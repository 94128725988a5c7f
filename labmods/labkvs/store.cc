#include "store.hpp"

#include <fmt/core.h>

#include <set>
#include <weir/hash.hpp>
#include <weir/stack_environment.hpp>

#include "growth.hpp"
#include "recovery.hpp"

namespace weir::labkvs {
namespace {

/// How long data may stay in the tail before it is written to the device.
constexpr Duration flush_delay = 20ms;

uint64_t fingerprint_of(std::span<const kv::Change> changes) {
  uint64_t fingerprint = 0;
  for (const kv::Change& change : changes) fingerprint = mix(fingerprint + uint64_t(change.action), change.key);
  return fingerprint;
}

}  // namespace

Store::Store(Executor& executor, const Superblock& superblock, const kv::Usage& findings)
    : executor_{executor},
      superblock_{superblock},
      findings_{findings},
      device_{executor.device()},
      is_read_only_{executor.environment().is_inspected},
      tail_{superblock, device_.identity, is_read_only_} {
  static constexpr auto start_task = [](Store& store, Task<int64_t> task) {
    ++store.timer_tasks_;
    std::move(task).then([&store](int64_t /*unused*/) {
      --store.timer_tasks_;
      store.timer_task_ended_.wake_all();
    });
  };
  flush_timer_ = {[](void* self) { start_task(*static_cast<Store*>(self), static_cast<Store*>(self)->flush()); }, this};
  sync_timer_ = {[](void* self) { start_task(*static_cast<Store*>(self), static_cast<Store*>(self)->sync()); }, this};
}

Task<Result<std::unique_ptr<Store>>> Store::open(Executor& executor, bool may_format) {
  kv::Usage findings;
  const Result<Superblock> superblock =
      co_await find_superblock(executor, may_format && !executor.environment().is_inspected, findings);
  if (!superblock) co_return Failure{superblock.error()};
  int64_t error = 0;
  if (!executor.environment().is_inspected && should_merge_segments(*superblock, executor.device().size.count)) {
    Store small{executor, *superblock, findings};
    const Result<> recovered = co_await small.recover();
    if (!recovered) co_return Failure{recovered.error()};
    error = co_await small.stop();
    if (error == 0) error = co_await merge_segments(executor, small.superblock_, *small.contents_, *small.log_);
  } else if (!executor.environment().is_inspected) {
    error = co_await add_segments(executor, *superblock);
  }
  // The store is whole all the same, and a user whose device is full or failing needs it to mount.
  if (error < 0) executor.say(device_failure("grow its store", error).value().text());
  co_return co_await open_as_it_is(executor, findings);
}

Task<Result<std::unique_ptr<Store>>> Store::open_as_it_is(Executor& executor, kv::Usage findings) {
  kv::Usage found_again;
  const Result<Superblock> superblock = co_await find_superblock(executor, false, found_again);
  if (!superblock) co_return Failure{superblock.error()};
  auto store = std::make_unique<Store>(executor, *superblock, findings);
  const Result<> recovered = co_await store->recover();
  if (!recovered) co_return Failure{recovered.error()};
  co_return std::move(store);
}

Task<Result<>> Store::recover() {
  published_.clear();
  std::optional<Replay> replay;
  for (bool has_used_tail = false;; has_used_tail = true) {
    segments_.assign(superblock_.segment_count, {});
    replay.emplace(executor_, superblock_, contents_.emplace(superblock_, segments_), is_read_only_, overlaid_);
    const Result<> replayed = co_await replay->run();
    if (!replayed) co_return replayed;
    // Use the tail that a killed process left only if that tail continues this very log.
    const Tail::Header& left = tail_.header();
    if (has_used_tail || left.version != Tail::own_version || left.epoch != replay->epoch || replay->end >= left.head ||
        round_up(replay->end + 1, superblock_.stretch()) < left.written) {
      break;
    }
    if (is_read_only_) {
      overlaid_ = tail_.unwritten();
      continue;
    }
    const int64_t error = co_await write_tail_out();
    if (error < 0) co_return device_failure("write to its device", error);
  }
  findings_.repaired_bits += replay->repaired_bits;
  findings_.lost_stretches = replay->lost_stretches;
  log_.emplace(executor_, superblock_, tail_, contents_->segments);
  compactor_.emplace(executor_, superblock_, *contents_, *log_, replay->latest_checkpoint);
  snapshots_.emplace(executor_, superblock_, *contents_, [this] {
    if (!is_read_only_) compactor_->tidy_when_idle();
  });
  if (is_read_only_) co_return Result<>{};

  const std::string table_name = device_.identity != 0 ? std::to_string(superblock_.store_id) : "";
  const Result<> opened = completions_.open(executor_.environment(), table_name);
  if (!opened) co_return opened;
  for (const auto& [id, outcome] : completions_.in_doubt()) {
    replay->has_record(outcome.details[0], outcome.details[1]) ? completions_.confirm(id) : completions_.abandon(id);
  }

  for (uint32_t index = superblock_.segment_count; --index > 0;) {
    const Segment& segment = contents_->segments[index];
    if (segment.live == 0 && segment.sequence == 0) log_->free_segment(index, segment.is_written);
  }
  // The replayed records may have come from a cache. Sync them before reusing any segment that they emptied.
  int64_t error = co_await Next{executor_}.sync();
  if (error == 0) error = co_await log_->resume(replay->log_end());
  if (error == 0 && findings_.repaired_bits > 0) {
    executor_.say(fmt::format("labkvs put right {} flipped bits; run `weir fsck`", findings_.repaired_bits));
    error = co_await compactor_->renew_checkpoint();
  }
  if (error < 0) {
    co_await log_->quiesce(executor_.now());
    co_return device_failure("write to its device", error);
  }
  note_activity();
  compactor_->tidy_when_idle();
  health_.emplace(executor_, *log_);
  if (waits_for_device()) {
    executor_.say("labkvs has no room in /dev/shm for its log's tail, so each write waits for the device");
  }
  co_return Result<>{};
}

Task<int64_t> Store::write_tail_out() {
  const std::vector<Tail::Unwritten> runs = tail_.unwritten();
  for (const Tail::Unwritten& run : runs) {
    const int64_t error = co_await write_exactly(Next{executor_}, run.place, run.blocks);
    if (error < 0) co_return error;
  }
  tail_.header().written = tail_.header().head.load();
  co_return 0;
}

Task<int64_t> Store::stop() {
  published_.clear();
  snapshots_.reset();
  if (health_) co_await health_->stop();
  while (timer_tasks_ > 0) co_await timer_task_ended_.wait();
  executor_.clear(flush_timer_);
  executor_.clear(sync_timer_);
  const bool had_failed = log_->error() != 0;
  if (!is_read_only_) co_await compactor_->stop();
  const int64_t error = co_await log_->quiesce(executor_.now());
  if (error < 0 && !had_failed)
    executor_.environment().report_health(Health::failed, device_failure("write to its device", error).value().text());
  co_return error;
}

Verdict Store::submit(Request& request) {
  if (request.asks_permission) return done(-EOPNOTSUPP);
  const bool is_in_snapshot = (request.flags & kv::flag::in_snapshot) != 0;
  const Snapshot* snapshot = is_in_snapshot ? snapshots_->use(request.argument) : nullptr;
  if (is_in_snapshot && snapshot == nullptr) return done(-ESTALE);
  switch (request.op) {
    case Op::read:
    case Op::stat: return get(request, snapshot);
    case Op::write:
    case Op::unlink: return is_read_only_ || is_in_snapshot ? done(-EROFS) : serve(executor_, request, change(request));
    case Op::readdir: return done(list(request, snapshot));
    case Op::sync: return serve(executor_, request, sync());
    case Op::statfs: return done(report(request));
    default: return done(-EOPNOTSUPP);
  }
}

Verdict Store::get(Request& request, const Snapshot* snapshot) {
  if (const int error = kv::check_key(request.path); error != 0) return done(error);
  Item* item = snapshot != nullptr ? snapshot->find(request.path) : contents_->index.find(request.path);
  if (item == nullptr) return done(-ENOENT);
  const kv::Form form{item->form};
  const bool is_whole = kv::wants_whole(request, item->size, form);
  if (!is_whole && !form.is_plain()) return done(kv::error_of(form));
  if (!is_whole && request.op == Op::stat) return done(item->size);

  const std::span<const Piece> pieces = contents_->pieces_of(*item);
  // A value is published only if this request has to read all of it anyway.
  const bool reads_all = pieces.size() == 1 || (request.offset == 0 && request.data.size() >= item->size);
  const bool publishes = snapshot == nullptr && reads_all && published_.admits(*item);
  if (const std::byte* bytes = pieces.size() == 1 ? log_->recent(pieces[0].place) : nullptr) {
    if (publishes) published_.publish(request.path, {bytes, item->size});
    return done(kv::deliver(request, {bytes, item->size}, form));
  }
  if (publishes) return serve(executor_, request, read_and_publish(request, *item));
  std::span<std::byte> room = request.data;
  uint64_t offset = std::min<uint64_t>(request.offset, item->size);
  if (is_whole) {
    *request.fetched = {request.fetched->whole_up_to, true, kv::Buffer{item->size}, form};
    room = request.fetched->value.bytes();
    offset = 0;
  }
  room = room.first(std::min<uint64_t>(room.size(), item->size - offset));
  if (room.empty()) return done(0);
  return serve(executor_, request, read_value(request, *item, offset, room));
}

/// Reads into memory of its own, since the client could change the request's data before the cache has copied it.
Task<int64_t> Store::read_and_publish(Request& request, Item& item) {
  const uint64_t version = contents_->version_of(item);
  const kv::Buffer value{item.size};
  int64_t result = 0;
  if (item.size > 0) result = co_await read_value(request, item, 0, value.bytes());
  if (result < 0) co_return result;
  Item* present = contents_->index.find(request.path);
  if (present != nullptr && contents_->version_of(*present) == version) published_.publish(request.path, value.bytes());
  co_return kv::deliver(request, value.bytes(), {});
}

/// Reads the value as it was when the read began, even if the value is overwritten meanwhile.
Task<int64_t> Store::read_value(Request& request, Item& item, uint64_t offset, std::span<std::byte> room) {
  const uint64_t piece_size = superblock_.piece_size();
  const uint64_t value_size = item.size;
  const uint64_t end = offset + room.size();
  const size_t first = offset / piece_size;
  const std::span<const Piece> wanted = contents_->pieces_of(item).subspan(first, (end - 1) / piece_size + 1 - first);
  const Piece only = wanted[0];
  const std::vector<Piece> several{wanted.begin(), wanted.size() > 1 ? wanted.end() : wanted.begin()};
  const std::span<const Piece> pieces = several.empty() ? std::span{&only, 1} : std::span{several};
  for (const Piece& piece : pieces) ++contents_->segment_of(piece.place).readers;

  int64_t error = 0;
  for (size_t index = 0, count = 1; error == 0 && index < pieces.size(); index += count) {
    // Read adjacent pieces in one request, except for a last piece of which only a part is wanted.
    const uint64_t from = (first + index) * piece_size;
    const auto end_of = [&](size_t many) { return std::min(from + many * piece_size, value_size); };
    for (count = 1; from >= offset && index + count < pieces.size() && end_of(count + 1) <= end; ++count) {
      if (pieces[index + count].place != pieces[index].place + count * piece_size) break;
    }
    const uint64_t skipped = offset - std::min(offset, from);
    const std::span part = room.subspan(from + skipped - offset, std::min(end_of(count), end) - from - skipped);
    error = co_await read_run(request, pieces.subspan(index, count), end_of(count) - from, skipped, part);
  }
  for (const Piece& piece : pieces) --contents_->segment_of(piece.place).readers;
  co_return error < 0 ? error : std::ssize(room);
}

/// Reads and checks adjacent pieces of `size` bytes in total. `room` gets the bytes after the first `skipped`.
Task<int64_t> Store::read_run(const Request& cause, std::span<const Piece> pieces, uint64_t size, uint64_t skipped,
                              std::span<std::byte> room) {
  const uint64_t place = pieces[0].place;
  if (place == lost_place) co_return -EBADMSG;
  if (const std::byte* bytes = log_->recent(place)) {
    std::copy_n(bytes + skipped, room.size(), room.begin());
    co_return 0;
  }
  const kv::Buffer whole = room.size() < size ? kv::Buffer{size} : kv::Buffer{};
  const std::span bytes = room.size() < size ? whole.bytes() : room;
  const int64_t error = co_await reads_.read(cause, place, bytes);
  if (error < 0 && health_) health_->note_failed_read(place, error);
  if (!overlay(overlaid_, place, bytes) && error < 0) co_return error;
  const uint64_t piece_size = superblock_.piece_size();
  for (uint64_t at = 0; at < size; at += piece_size) {
    if (checksum_of(bytes.subspan(at, std::min(piece_size, size - at))) == pieces[at / piece_size].checksum) continue;
    std::ranges::fill(room, std::byte{});
    co_return -EBADMSG;
  }
  if (room.size() < size) std::copy_n(&bytes[skipped], room.size(), room.begin());
  co_return 0;
}

int64_t Store::list(const Request& request, const Snapshot* snapshot) const {
  size_t filled = 0;
  bool has_room = true;
  const auto add = [&](std::string_view key) {
    if (key == request.target) return true;
    return key.starts_with(request.path) && (has_room = kv::add_to_page(request.data, filled, key));
  };
  const std::string_view first = std::max(request.path, request.target);
  if (snapshot != nullptr) {
    snapshot->visit_from(first, add);
  } else {
    contents_->index.visit_from(first, [&](const Item& item) { return add(item.key()); });
  }
  return filled == 0 && !has_room ? -EOVERFLOW : static_cast<int64_t>(filled);
}

int64_t Store::report(const Request& request) {
  kv::SnapshotUsage answer{findings_};
  kv::Usage& usage = answer.usage;
  if ((request.flags & kv::flag::ends_snapshot) != 0) snapshots_->end(request.argument);
  if ((request.flags & kv::flag::begins_snapshot) != 0) {
    const int64_t number = request.data.size() >= sizeof answer ? snapshots_->begin(*request.caller) : -EINVAL;
    if (number < 0) return number;
    answer.snapshot = static_cast<uint64_t>(number);
  }
  usage.capacity = compactor_->capacity();
  usage.used = compactor_->used();
  usage.keys = contents_->index.size();
  usage.identity = reinterpret_cast<uintptr_t>(this);
  usage.index_memory = contents_->index.memory();
  const size_t size = std::min(answer.snapshot != 0 ? sizeof answer : sizeof usage, request.data.size());
  std::copy_n(reinterpret_cast<const std::byte*>(&answer), size, request.data.begin());
  return static_cast<int64_t>(size);
}

Task<int64_t> Store::change(Request& request) {
  const kv::Changes changes{request};
  if (changes.error() != 0) co_return changes.error();
  int64_t error = 0;
  if (!request.is_replayed || completions_.find_replayed(request, fingerprint_of(changes.all())) == nullptr) {
    co_await writer_.lock();
    error = co_await apply(request, changes.all());
    writer_.unlock();
  }
  if (error == 0 && (request.flags & kv::flag::durable) != 0) {
    error = co_await sync();
  } else if (error == 0 && waits_for_device()) {
    error = co_await log_->write_out();
  }
  co_return error < 0 ? error : static_cast<int64_t>(request.size.count);
}

Task<int64_t> Store::apply(const Request& request, std::span<const kv::Change> changes) {
  if (request.op == Op::unlink && contents_->index.find(request.path) == nullptr) co_return -ENOENT;
  const Demand demand = demand_of(changes);
  if (const Instant time = compactor_->pace(demand.bytes); time != Instant{})
    co_await Next{executor_}.sleep_until(time);
  int64_t error = log_->error();
  if (error == 0) error = fits(changes, demand) ? completions_.reserve(request.id) : -ENOSPC;
  // A snapshot may keep only the room that writers do not need.
  while (error == 0 && !contents_->saved.empty() && demand.most_growth > compactor_->spare())
    snapshots_->drop_largest();
  if (error == 0 && !compactor_->has_room(demand.bytes)) error = co_await await_room(demand);
  // Report the store as full only if it is at least half used: the change may simply be too large.
  if (error == -ENOSPC && log_->error() == 0 && compactor_->used() >= compactor_->capacity() / 2) {
    health_->note_no_room(std::min(demand.most_growth, compactor_->capacity() / 16));
  }
  if (error < 0) co_return error;
  compactor_->begin_batch(demand.bytes);
  error = co_await append(request, changes);
  compactor_->end_batch();
  health_->note_room(compactor_->capacity() - std::min(compactor_->used(), compactor_->capacity()));
  note_activity();
  co_return error;
}

Task<int64_t> Store::await_room(const Demand& demand) {
  for (;;) {
    const int64_t error = co_await compactor_->await_room(demand.bytes, demand.erases);
    if (error != -ENOSPC || log_->error() != 0 || !snapshots_->drop_largest()) co_return error;
  }
}

Store::Demand Store::demand_of(std::span<const kv::Change> changes) const {
  Demand demand;
  for (const kv::Change& change : changes) {
    const uint64_t entries = contents_->entry_bytes_of(change.key.size(), change.value.size());
    demand.bytes += change.value.size() + entries + sizeof(Head);
    demand.erases = demand.erases || change.action != kv::Change::Action::put;
    if (change.action == kv::Change::Action::put) demand.most_growth += change.value.size() + 3 * entries;
  }
  return demand;
}

/// A full store still accepts a batch that makes it no fuller. A batch that erases may exceed the capacity slightly.
bool Store::fits(std::span<const kv::Change> changes, const Demand& demand) const {
  const uint64_t capacity = compactor_->capacity() + (demand.erases ? superblock_.segment_size / 4 : 0);
  if (compactor_->used() + demand.most_growth <= capacity) return true;
  uint64_t freed = 0;
  std::set<const Item*> replaced;
  for (const kv::Change& change : changes) {
    const Item* item = contents_->index.find(change.key);
    if (item == nullptr || !replaced.insert(item).second) continue;
    freed += item->size + 3 * contents_->entry_bytes_of(item->key_size, item->size);
  }
  return demand.most_growth <= freed || compactor_->used() + demand.most_growth <= capacity + freed;
}

/// The index changes only when the last record is closed, so readers see a batch whole or not at all.
Task<int64_t> Store::append(const Request& request, std::span<const kv::Change> changes) {
  static_assert(uint8_t(kv::Change::Action::erase_onward) == uint8_t(Entry::Action::erase_onward));
  entries_.clear();
  uint16_t continuation = 0;
  for (const kv::Change& change : changes) {
    const bool is_put = change.action == kv::Change::Action::put;
    const size_t size = is_put ? change.value.size() : 0;
    for (size_t piece = 0; piece < contents_->piece_count(size); ++piece) {
      const auto bytes = change.value.subspan(piece * superblock_.piece_size(), contents_->size_of_piece(size, piece));
      if (!log_->has_room(bytes.size(), change.key.size())) {
        if (log_->close(continuation | Head::continues)) continuation = Head::is_continuation;
        const int64_t error = co_await log_->make_room(bytes.size(), change.key.size());
        if (error < 0) co_return error;
      }
      Entry entry{
          .size = static_cast<uint32_t>(is_put ? size : std::min<size_t>(change.prefix_size, change.key.size())),
          .piece = static_cast<uint16_t>(piece),
          .form = change.form.code,
          .action = static_cast<Entry::Action>(change.action)};
      if (is_put) log_->add_piece(entry, bytes);
      log_->add_entry(entry, change.key);
      entries_.emplace_back(entry, change.key);
    }
  }
  if (request.id.queue != 0) {
    completions_.prepare(request, fingerprint_of(changes), {.details = {log_->epoch(), log_->head()}});
  }
  log_->close(continuation);
  // If the tail is not in /dev/shm, a kill may still lose the batch. So leave the record in doubt for recovery.
  if (!waits_for_device()) completions_.confirm(request.id);
  published_.hide(changes, *contents_);
  for (const auto& [entry, key] : entries_) {
    snapshots_->preserve(entry, key);
    contents_->apply(entry, key);
  }
  published_.refresh(*contents_, *log_);
  co_return 0;
}

Task<int64_t> Store::sync() {
  if (log_->is_synced()) co_return 0;
  const int64_t error = co_await log_->sync();
  note_activity();
  co_return error;
}

void Store::note_activity() {
  if (flush_timer_.place == Timer::unset) executor_.set(flush_timer_, executor_.now() + flush_delay);
  if (sync_timer_.place == Timer::unset && !log_->is_synced()) executor_.set(sync_timer_, executor_.now() + sync_after);
}

Task<int64_t> Store::flush() {
  const int64_t error = co_await log_->mark();
  if (error < 0) co_return error;
  co_return co_await log_->write_out();
}

}  // namespace weir::labkvs
