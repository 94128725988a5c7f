// An operation takes effect once, even if the daemon is killed in the middle of it.
//
// An operation's batch writes the request's id into each inode that it changes. Operations run one at a time, so a kill
// leaves at most one completion record in doubt. One of those inodes shows whether the batch reached the store.
#include <bit>
#include <weir/hash.hpp>

#include "operation.hpp"

namespace weir::labfs {
namespace {

/// What the completion table keeps of an operation, besides its result. A member that does not apply is 0.
struct Effects {
  /// An inode that the batch changes.
  uint64_t changed_node;
  /// The handle of the file that was opened, and of the file whose position moved.
  uint64_t opened;
  uint64_t moved;
  uint64_t position;
  /// The result of a lock test. The result overwrites the query in the client's memory, so a replay cannot retest.
  files::Lock lock;
};

using Details = decltype(CompletionTable::Outcome::details);

uint64_t fingerprint_of(const Request& request) {
  const uint64_t numbers = mix(mix(mix(uint64_t(request.op), request.size.count), request.offset), request.argument);
  return mix(mix(numbers, request.path), request.target);
}

/// Applies or undoes the effects that lie outside the batch. Idempotent.
void conclude(FileSystem& system, RequestId id, const Effects& effects, bool is_committed) {
  OpenFile* file = system.open_files.find(is_committed ? effects.moved : effects.opened);
  if (is_committed) {
    if (file != nullptr) file->position = effects.position;
    system.completions.confirm(id);
  } else {
    if (file != nullptr) system.open_files.close(*file);
    system.completions.abandon(id);
  }
}

}  // namespace

Task<int64_t> resolve_in_doubt(FileSystem& system, Next next) {
  const std::vector<CompletionTable::Doubt> doubts = system.completions.in_doubt();
  for (const CompletionTable::Doubt& doubt : doubts) {
    const auto effects = std::bit_cast<Effects>(doubt.outcome.details);
    Node* node = nullptr;
    const Child which{effects.changed_node, 0};
    int64_t found = 0;
    if (which.node != 0) found = co_await system.volume.load(next, which, node);
    if (found < 0 && found != -ENOENT) co_return found;
    const bool is_committed = which.node == 0 || (node != nullptr && node->changed_by.queue == doubt.id.queue &&
                                                  node->changed_by.number == doubt.id.number);
    conclude(system, doubt.id, effects, is_committed);
  }
  co_return 0;
}

std::optional<int64_t> Operation::earlier_result() {
  if (!request_.is_replayed) return std::nullopt;
  const CompletionTable::Outcome* earlier = system_.completions.find_replayed(request_, fingerprint_of(request_));
  if (earlier == nullptr) return std::nullopt;
  const auto effects = std::bit_cast<Effects>(earlier->details);
  call_.lock = effects.lock;
  follow_up.syncs = request_.op == Op::write || request_.kind == Kind::key_value;
  if (request_.op == Op::read) {
    const OpenFile* file = system_.open_files.find(effects.moved);
    if (file == nullptr || earlier->result > std::ssize(request_.data)) return -EBADF;
    const auto size = static_cast<size_t>(earlier->result);
    follow_up = {false, file->node, effects.position - size, request_.data.first(size)};
  }
  return earlier->result;
}

// The first release keeps no completion table. After an upgrade kills it, these functions read the state it left.

bool Operation::is_from_first_release(RequestId id) const {
  // The first release's request numbers do not include a slot.
  return request_.is_replayed && system_.completions.is_new() && id.queue == request_.id.queue &&
         id.number == request_.id.number / slots_in_a_queue;
}

bool Operation::was_done_to(const Node* node) const {
  return node != nullptr && is_from_first_release(node->changed_by);
}

/// The first release kept the latest request's id, and the position before that request, in these OpenFile members.
uint64_t Operation::position_before(const OpenFile& file) const {
  return is_from_first_release({file.wrong_guesses, file.directory}) ? file.opener : file.position;
}

Task<int64_t> Operation::commit(int64_t result) {
  LABFS_TRY(system_.completions.reserve(request_.id));
  Effects effects{volume_.some_changed_node(), 0, moved_ != nullptr ? moved_->handle : 0, moved_to_, call_.lock};
  if (opened_ != nullptr && has_flag(files::flag::in_caller_table)) {
    OpenFile* file = system_.open_files.find(call_.tether);
    if (file == nullptr) co_return -EBADF;
    file->node = opened_->id;
    file->directory = opened_in_;
    result = static_cast<int64_t>(call_.tether);
  } else if (opened_ != nullptr) {
    effects.opened =
        system_.open_files.open(opened_->id, call_.option, *request_.caller, call_.tether, volume_.random_number());
    OpenFile& file = *system_.open_files.find(effects.opened);
    file.directory = opened_in_;
    file.position = opened_at_;
    if (is_from_kernel()) system_.publisher.publish(*opened_);
    result = static_cast<int64_t>(effects.opened);
  }
  if (request_.id.queue != 0) {
    system_.completions.prepare(request_, fingerprint_of(request_), {result, std::bit_cast<Details>(effects)});
  }
  int64_t error = 0;
  if (volume_.has_changes()) error = co_await volume_.commit(next_, request_.id);
  conclude(system_, request_.id, effects, error == 0);
  if (error < 0) co_return error;
  system_.orphans.insert(orphaned_.begin(), orphaned_.end());
  co_return result;
}

}  // namespace weir::labfs
