#include "runtime/queues/queue_table.hpp"

#include <bit>
#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "base/random.hpp"
#include "guest/shared/futex.hpp"
#include "guest/shared/machine_clock.hpp"
#include "runtime/plan/allow.hpp"
#include "runtime/queues/orchestrator.hpp"
#include "runtime/queues/queue_files.hpp"

namespace weir {
namespace {

constexpr size_t longest_name = 1024;

/// Includes what the engine keeps for each request.
Bytes memory_of(const QueueRecord& record) { return {record.size + record.depth * sizeof(RequestState)}; }

/// Looking at every queue's lock takes about a microsecond a queue.
constexpr Duration sweep_interval = 100ms;
constexpr Duration lock_timeout = 20ms;

struct Usage {
  /// The number of queues of each process.
  std::map<uint32_t, uint32_t> clients;
  uint32_t queues = 0;
  Bytes memory{};

  void add(const QueueRecord& record) {
    ++clients[record.owner.pid];
    ++queues;
    memory += memory_of(record);
  }
  void remove(const QueueRecord& record) {
    if (--clients[record.owner.pid] == 0) clients.erase(record.owner.pid);
    --queues;
    memory = memory - memory_of(record);
  }

  /// `divisor` is 2 for one user's half.
  [[nodiscard]] Result<> check_room(const QueueRecord& wanted, const QueuedOptions& options, uint32_t divisor) const {
    const auto refuse = [&](const std::string& what, const char* option) {
      return fail("{} at most {}; `weir daemon {}` sets the limit",
                  divisor == 1 ? "the runtime serves" : "one user may have", what, option);
    };
    const uint32_t most_clients = (options.max_clients + divisor - 1) / divisor;
    const uint32_t most_queues = (options.max_queues + divisor - 1) / divisor;
    const Bytes most_memory{options.max_memory.count / divisor};
    const bool is_new = !clients.contains(wanted.owner.pid);
    if (is_new && clients.size() >= most_clients)
      return refuse(fmt::format("{} clients", most_clients), "--max-clients");
    if (queues >= most_queues) return refuse(fmt::format("{} queues", most_queues), "--max-queues");
    if (memory + memory_of(wanted) > most_memory)
      return refuse(fmt::format("{} of queue memory", to_text(most_memory)), "--max-memory");
    return {};
  }
};

/// Remembers, for one pass over the queues, which engines can be locked without waiting.
class FreeEngines {
 public:
  explicit FreeEngines(bool may_be_changing) : may_be_changing_{may_be_changing} {}

  bool contains(Engine& engine) {
    const auto [known, is_new] = known_.try_emplace(&engine);
    if (is_new)
      known->second = (may_be_changing_ || !engine.status().is_changing) && engine.is_free_within(lock_timeout);
    return known->second;
  }

 private:
  bool may_be_changing_;
  std::map<const Engine*, bool> known_;
};

/// For a queue that no engine serves, or whose engine cannot be reached.
void tell_unmounted(const QueueFiles& files) {
  QueueHeader& header = *files.rings().header;
  header.state = QueueState::unmounted;
  header.sleeper = doorbell::nobody;
  futex_wake(header.sleeper);
  std::ignore = ::write(files.pipe(), "", 1);
}

}  // namespace

class QueueTable::Parts {
 public:
  struct Entry {
    std::shared_ptr<QueueFiles> files;
    std::shared_ptr<Queue> queue;
    /// What the last sweep saw of EngineStatus::allowed_version.
    uint32_t allowed_version = 0;

    bool is_still_allowed() {
      const uint32_t version = queue->engine()->status().allowed_version;
      if (std::exchange(allowed_version, version) == version) return true;
      const Owner& owner = queue->owner();
      return may_use({owner.user, owner.group, owner.pid, owner.other_groups},
                     queue->engine()->status().allowed.load());
    }
  };

  Parts(std::filesystem::path where, QueuedOptions options)
      : directory{std::move(where)}, orchestrator{std::move(options), machine_clock(), [this] {
                                                    heartbeat_and_sweep();
                                                  }} {}

  Result<> add(const std::shared_ptr<QueueFiles>& files, const QueuedStack& stack, bool is_recovered) {
    const QueueRecord& record = files->record();
    const auto queue = std::make_shared<Queue>(record.id, record.owner, files->rings(), files, stack.engine);
    queue->set_pipe(files->pipe());
    // It is marked as active meanwhile, so that no worker serves it before it has been recovered.
    queue->is_active = true;
    WEIR_TRY(orchestrator.add(queue));
    if (is_recovered) queue->recover();
    queue->is_active = false;
    orchestrator.wake(*queue);
    const std::lock_guard lock{mutex};
    entries[record.id] = std::make_shared<Entry>(Entry{files, queue, stack.engine->status().allowed_version});
    all.add(record);
    by_user[record.owner.user].add(record);
    return {};
  }

  Result<> check_room(const QueueRecord& wanted) {
    const std::lock_guard lock{mutex};
    WEIR_TRY(all.check_room(wanted, orchestrator.options(), 1));
    const uint32_t user = wanted.owner.user;
    return is_privileged(user) ? Result<>{} : by_user[user].check_room(wanted, orchestrator.options(), 2);
  }

  /// No engine is locked under `mutex`, so that a stack which hangs does not hold up the others.
  std::vector<std::shared_ptr<Entry>> copy_of_entries() {
    const std::lock_guard lock{mutex};
    std::vector<std::shared_ptr<Entry>> copy;
    copy.reserve(entries.size());
    for (const auto& [id, entry] : entries) copy.push_back(entry);
    return copy;
  }

  void heartbeat_and_sweep() {
    bool has_stopped_stack = false;
    for (const auto& entry : copy_of_entries()) {
      entry->queue->header().heartbeat.fetch_add(1, std::memory_order_relaxed);
      has_stopped_stack = has_stopped_stack || entry->queue->engine()->is_stopped();
    }
    const std::lock_guard lock{sweep_mutex};
    if (has_stopped_stack || machine_clock().now() >= swept_at + sweep_interval) sweep(FreeEngines{true});
  }

  /// Called on the control thread. However many clients are refused, sweeps take at most a tenth of that thread's time.
  void sweep_for_room() {
    const std::unique_lock lock{sweep_mutex, lock_timeout};
    if (lock && (sweep_time < 1ms || machine_clock().now() >= swept_at + 10 * sweep_time)) sweep(FreeEngines{false});
  }

  /// Closes the queues whose clients or stacks have gone.
  void sweep(FreeEngines free) {
    const Instant start = machine_clock().now();
    for (const auto& entry : copy_of_entries()) {
      Queue& queue = *entry->queue;
      Engine& engine = *queue.engine();
      if (queue.is_open() && engine.status().is_stuck_stopping(machine_clock().now())) tell_unmounted(*entry->files);
      const bool has_client = queue.is_open() && !engine.is_stopped() && entry->files->has_client();
      if (has_client && entry->allowed_version == engine.status().allowed_version) continue;
      if (!engine.is_stopped() && !free.contains(engine)) continue;
      if (has_client && entry->is_still_allowed()) continue;
      if (queue.is_open()) queue.close(engine.is_stopped() ? QueueState::unmounted : QueueState::dropped);
      if (queue.retire()) remove(*entry);
    }
    swept_at = machine_clock().now();
    sweep_time = swept_at - start;
  }

  void remove(const Entry& entry) {
    const QueueRecord& record = entry.files->record();
    orchestrator.remove(*entry.queue);
    QueueFiles::remove(directory, record.id);
    const std::lock_guard lock{mutex};
    all.remove(record);
    by_user[record.owner.user].remove(record);
    entries.erase(record.id);
  }

  std::filesystem::path directory;
  /// A killed runtime's queues, whose stacks have not started yet. The control lock guards them.
  std::map<StackId, std::vector<std::shared_ptr<QueueFiles>>> waiting;

  std::mutex mutex;
  std::map<uint64_t, std::shared_ptr<Entry>> entries;
  Usage all;
  std::map<uint32_t, Usage> by_user;

  std::timed_mutex sweep_mutex;
  Instant swept_at{};
  Duration sweep_time{};

  Orchestrator orchestrator;
};

QueueTable::QueueTable(std::filesystem::path directory, QueuedOptions options)
    : parts_{std::make_unique<Parts>(std::move(directory), std::move(options))} {}

QueueTable::~QueueTable() = default;

WorkerPool& QueueTable::pool() const { return parts_->orchestrator; }

Result<OpenedQueue> QueueTable::open(const QueuedStack& stack, const Peer& peer, const QueueSpec& spec) {
  const QueuedOptions& options = parts_->orchestrator.options();
  if (!stack.engine) return bad_input({}, "{} runs inline, and has no queues", in_quotes(stack.name));
  if (spec.depth == 0 || spec.depth > max_queue_depth) {
    return bad_input({}, "a queue's depth runs from 1 to {}", max_queue_depth);
  }
  const auto& [program, resolved_program, job, account] = spec.names;
  if (std::max({program.size(), resolved_program.size(), job.size(), account.size()}) > longest_name) {
    return bad_input({}, "the names of a program and a job have at most {} bytes", longest_name);
  }
  const uint32_t depth = std::bit_ceil(spec.depth);
  const uint64_t pages = (std::min(spec.buffers, options.max_memory).count + Rings::page - 1) / Rings::page;
  // The id must fit a JSON number.
  const QueueRecord record{.id = random_number() >> 12U,
                           .stack = stack.id,
                           .depth = depth,
                           .size = Rings::buffers_offset(depth) + pages * Rings::page,
                           .owner = {{peer.user, peer.group, peer.pid, peer.other_groups}, spec.names}};

  OpenedQueue opened{.id = record.id, .segment = {}};
  const auto make = [&]() -> Result<> {
    WEIR_TRY(parts_->check_room(record));
    Result<> made = QueueFiles::create(parts_->directory, record, options.guards_segments, opened.segment)
                        .and_then([&](const auto& files) { return parts_->add(files, stack, false); });
    if (!made) QueueFiles::remove(parts_->directory, record.id);
    return made;
  };
  if (make()) return opened;
  // Clients that have just gone may still count against the limits.
  parts_->sweep_for_room();
  WEIR_TRY(make());
  return opened;
}

Result<Descriptor> QueueTable::open_pipe(uint64_t id, const Peer& peer) {
  const std::lock_guard lock{parts_->mutex};
  const auto found = parts_->entries.find(id);
  if (found == parts_->entries.end() || found->second->queue->owner().user != peer.user) {
    return fail(Fault::not_found, "this user has no queue {}", id);
  }
  const Parts::Entry& entry = *found->second;
  Descriptor pipe = WEIR_TRY(entry.files->make_pipe());
  entry.queue->set_pipe(entry.files->pipe());
  return pipe;
}

void QueueTable::keep_waiting(const std::vector<StackId>& stacks) {
  for (const uint64_t id : QueueFiles::ids_in(parts_->directory)) {
    const Result<std::shared_ptr<QueueFiles>> files = QueueFiles::open(parts_->directory, id);
    if (files && std::ranges::count(stacks, (*files)->record().stack) > 0 && (*files)->has_client()) {
      parts_->waiting[(*files)->record().stack].push_back(*files);
      continue;
    }
    if (files) tell_unmounted(**files);
    QueueFiles::remove(parts_->directory, id);
  }
}

void QueueTable::heartbeat_waiting(StackId stack) {
  const auto found = parts_->waiting.find(stack);
  if (found == parts_->waiting.end()) return;
  for (const auto& files : found->second) files->rings().header->heartbeat.fetch_add(1, std::memory_order_relaxed);
}

void QueueTable::recover(const QueuedStack& stack) {
  if (const auto found = parts_->waiting.find(stack.id); found != parts_->waiting.end() && stack.engine) {
    std::erase_if(found->second, [&](const std::shared_ptr<QueueFiles>& files) {
      return files->has_client() && files->rings().header->state == QueueState::open && parts_->add(files, stack, true);
    });
  }
  abandon_waiting(stack.id);
}

void QueueTable::abandon_waiting(StackId stack) {
  const auto node = parts_->waiting.extract(stack);
  if (!node) return;
  for (const auto& files : node.mapped()) {
    if (files->rings().header->state == QueueState::open) tell_unmounted(*files);
    QueueFiles::remove(parts_->directory, files->record().id);
  }
}

std::vector<uint32_t> QueueTable::clients_of(StackId stack) const {
  std::set<uint32_t> pids;
  for (const auto& entry : parts_->copy_of_entries()) {
    const QueueRecord& record = entry->files->record();
    if (record.stack == stack && entry->queue->is_open() && entry->files->has_client()) pids.insert(record.owner.pid);
  }
  return {pids.begin(), pids.end()};
}

void QueueTable::settle() const {
  FreeEngines free{false};
  for (const auto& entry : parts_->copy_of_entries()) {
    if (free.contains(*entry->queue->engine())) entry->queue->take_all();
  }
}

Value QueueTable::statistics(const Peer& peer) const {
  return parts_->orchestrator.statistics(
      [&](const Queue& queue) { return is_privileged(peer.user) || queue.owner().user == peer.user; });
}

}  // namespace weir
