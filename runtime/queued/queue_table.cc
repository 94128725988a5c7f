#include "runtime/queued/queue_table.hpp"

#include <bit>
#include <weir/quantity.hpp>
#include <weir/text.hpp>

#include "runtime/base/machine_clock.hpp"
#include "runtime/base/random.hpp"
#include "runtime/memory/access.hpp"
#include "runtime/memory/futex.hpp"
#include "runtime/queued/orchestrator.hpp"
#include "runtime/queued/queue_files.hpp"
#include "runtime/stack/mounted_stack.hpp"

namespace weir {
namespace {

constexpr size_t longest_name = 1024;

bool is_privileged(uint32_t user) { return user == 0 || user == ::geteuid(); }

/// With what the engine keeps for each request.
Bytes memory_of(const QueueRecord& record) { return {record.size + record.depth * sizeof(Job)}; }

struct Usage {
  std::set<uint32_t> clients;
  uint32_t queues = 0;
  Bytes memory{};

  void add(const QueueRecord& record) {
    clients.insert(record.owner.pid);
    ++queues;
    memory += memory_of(record);
  }

  /// `divisor` is 2 for one user's half.
  [[nodiscard]] Result<> check(const QueuedOptions& options, uint32_t divisor) const {
    const auto refuse = [&](const std::string& what, const char* option) {
      return fail(std::string{divisor == 1 ? "the runtime serves" : "one user may have"} + " at most " + what +
                  "; `weir daemon " + option + "` sets the limit");
    };
    const uint32_t most_clients = (options.max_clients + divisor - 1) / divisor;
    const uint32_t most_queues = (options.max_queues + divisor - 1) / divisor;
    const Bytes most_memory{options.max_memory.count / divisor};
    if (clients.size() > most_clients) return refuse(std::to_string(most_clients) + " clients", "--max-clients");
    if (queues > most_queues) return refuse(std::to_string(most_queues) + " queues", "--max-queues");
    if (memory > most_memory) return refuse(to_text(most_memory) + " of queue memory", "--max-memory");
    return {};
  }
};

}  // namespace

class QueueTable::Parts {
 public:
  struct Entry {
    std::shared_ptr<QueueFiles> files;
    std::shared_ptr<Queue> queue;
    uint32_t allow_changes = 0;

    bool is_still_allowed() {
      const uint32_t changes = queue->engine()->allow_changes();
      if (std::exchange(allow_changes, changes) == changes) return true;
      const Owner& owner = queue->owner();
      return may_use({owner.user, owner.group, owner.pid, owner.other_groups}, queue->engine()->allowed());
    }
  };

  Parts(std::filesystem::path where, QueuedOptions options)
      : directory{std::move(where)}, orchestrator{std::move(options), machine_clock(), [this] { sweep(); }} {}

  Result<> add(const std::shared_ptr<QueueFiles>& files, const MountedStack& stack, bool is_taken_up) {
    const QueueRecord& record = files->record();
    const auto queue =
        std::make_shared<Queue>(record.id, record.owner, files->rings(), files, stack.engine(), orchestrator);
    queue->set_pipe(files->pipe());
    // Hot from the start, so that no worker serves it before it has been taken up.
    queue->is_hot = true;
    WEIR_TRY(orchestrator.add(queue));
    if (is_taken_up) queue->take_up();
    queue->is_hot = false;
    orchestrator.wake(*queue);
    const std::lock_guard lock{mutex};
    entries[record.id] = {files, queue, stack.engine()->allow_changes()};
    return {};
  }

  Result<> check_room(const QueueRecord& wanted) {
    const std::lock_guard lock{mutex};
    Usage all;
    Usage own;
    all.add(wanted);
    own.add(wanted);
    for (const auto& [id, entry] : entries) {
      all.add(entry.files->record());
      if (entry.files->record().owner.user == wanted.owner.user) own.add(entry.files->record());
    }
    WEIR_TRY(all.check(orchestrator.options(), 1));
    return is_privileged(wanted.owner.user) ? Result<>{} : own.check(orchestrator.options(), 2);
  }

  /// Closes the queues whose clients or stacks have gone, and shows the others a sign of life.
  void sweep() {
    const std::lock_guard lock{mutex};
    for (auto& [id, entry] : entries) {
      const std::shared_ptr<Queue>& queue = entry.queue;
      queue->header().pulse.fetch_add(1, std::memory_order_relaxed);
      if (queue->engine()->is_stopped()) {
        queue->close(QueueState::unmounted);
      } else if (queue->is_open() && !(entry.files->has_client() && entry.is_still_allowed())) {
        queue->close(QueueState::dropped);
      }
    }
    std::erase_if(entries, [this](const auto& each) {
      const std::shared_ptr<Queue>& queue = each.second.queue;
      if (queue->is_open() || !queue->retire()) return false;
      orchestrator.remove(*queue);
      QueueFiles::remove(directory, each.first);
      return true;
    });
  }

  /// The queues with files that no entry stands for.
  std::set<uint64_t> orphans() {
    const std::lock_guard lock{mutex};
    std::set<uint64_t> ids = QueueFiles::ids_in(directory);
    std::erase_if(ids, [this](uint64_t id) { return entries.contains(id); });
    return ids;
  }

  std::filesystem::path directory;
  std::mutex mutex;
  std::map<uint64_t, Entry> entries;
  Orchestrator orchestrator;
};

QueueTable::QueueTable(std::filesystem::path directory, QueuedOptions options)
    : parts_{std::make_unique<Parts>(std::move(directory), std::move(options))} {}

QueueTable::~QueueTable() = default;

Crew& QueueTable::crew() const { return parts_->orchestrator; }

Result<OpenedQueue> QueueTable::open(const MountedStack& stack, const Peer& peer, const QueueWish& wish) {
  const QueuedOptions& options = parts_->orchestrator.options();
  if (!stack.engine()) return bad_input({}, in_quotes(stack.plan().mount.text()) + " runs inline, and has no queues");
  if (wish.depth == 0 || wish.depth > max_queue_depth) {
    return bad_input({}, "a queue's depth runs from 1 to " + std::to_string(max_queue_depth));
  }
  if (std::max({wish.program.size(), wish.resolved_program.size(), wish.job.size(), wish.account.size()}) >
      longest_name) {
    return bad_input({}, "the names of a program and a job have at most " + std::to_string(longest_name) + " bytes");
  }
  const uint32_t depth = std::bit_ceil(wish.depth);
  const uint64_t pages = (std::min(wish.buffers, options.max_memory).count + Rings::page - 1) / Rings::page;
  // The id must fit a JSON number.
  const QueueRecord record{.id = random_number() >> 12U,
                           .stack = stack.id(),
                           .depth = depth,
                           .size = Rings::buffers_offset(depth) + pages * Rings::page,
                           .owner = {peer.user, peer.group, peer.pid, peer.other_groups, wish.program,
                                     wish.resolved_program, wish.job, wish.account}};

  OpenedQueue opened{.id = record.id, .segment = {}};
  const auto make = [&]() -> Result<> {
    WEIR_TRY(parts_->check_room(record));
    Result<> made = QueueFiles::create(parts_->directory, record, options.guards_segments, opened.segment)
                        .and_then([&](const auto& files) { return parts_->add(files, stack, false); });
    if (!made) QueueFiles::remove(parts_->directory, record.id);
    return made;
  };
  if (make()) return opened;
  // Clients that have just gone may still be holding the room.
  parts_->sweep();
  WEIR_TRY(make());
  return opened;
}

Result<Descriptor> QueueTable::open_pipe(uint64_t id, const Peer& peer) {
  const std::lock_guard lock{parts_->mutex};
  const auto found = parts_->entries.find(id);
  if (found == parts_->entries.end() || found->second.queue->owner().user != peer.user) {
    return fail("this user has no queue " + std::to_string(id), Fault::not_found);
  }
  const Parts::Entry& entry = found->second;
  Descriptor pipe = WEIR_TRY(entry.files->make_pipe());
  entry.queue->set_pipe(entry.files->pipe());
  return pipe;
}

void QueueTable::take_up(const MountedStack& stack) {
  if (!stack.engine()) return;
  for (const uint64_t id : parts_->orphans()) {
    const Result<std::shared_ptr<QueueFiles>> files = QueueFiles::open(parts_->directory, id);
    if (!files || (*files)->record().stack != stack.id()) continue;
    const bool is_open = (*files)->has_client() && (*files)->rings().header->state == QueueState::open;
    if (!is_open || !parts_->add(*files, stack, true)) QueueFiles::remove(parts_->directory, id);
  }
}

void QueueTable::abandon_the_rest() {
  for (const uint64_t id : parts_->orphans()) {
    if (const Result<std::shared_ptr<QueueFiles>> files = QueueFiles::open(parts_->directory, id)) {
      QueueHeader& header = *(*files)->rings().header;
      header.state = QueueState::unmounted;
      header.sleeper = bell::nobody;
      futex_wake(header.sleeper);
      std::ignore = ::write((*files)->pipe(), "", 1);
    }
    QueueFiles::remove(parts_->directory, id);
  }
}

std::vector<uint32_t> QueueTable::clients_of(StackId stack) const {
  const std::lock_guard lock{parts_->mutex};
  std::set<uint32_t> pids;
  for (const auto& [id, entry] : parts_->entries) {
    const QueueRecord& record = entry.files->record();
    if (record.stack == stack && entry.queue->is_open() && entry.files->has_client()) pids.insert(record.owner.pid);
  }
  return {pids.begin(), pids.end()};
}

void QueueTable::settle() const {
  const std::lock_guard lock{parts_->mutex};
  for (const auto& [id, entry] : parts_->entries) entry.queue->settle();
}

Value QueueTable::statistics(const Peer& peer) const {
  return parts_->orchestrator.statistics(
      [&](const Queue& queue) { return is_privileged(peer.user) || queue.owner().user == peer.user; });
}

}  // namespace weir
