#include "client/native_stack.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <bit>
#include <cstring>
#include <weir/files.hpp>
#include <weir/key_value.hpp>
#include <weir/text.hpp>

#include "base/random.hpp"

namespace weir::native {
namespace {

/// A larger call is made in pieces, so that a thread's buffer fits a container's /dev/shm.
constexpr size_t largest_piece = (4_MiB).count;
constexpr size_t smallest_buffer = (64_KiB).count;
/// One for each of two handles, and again after the daemon has restarted.
constexpr int most_challenges = 4;

int lock_bytes(const Descriptor& liveness_directory, short type, int64_t start, int64_t size) {
  const struct flock range { type, SEEK_SET, start, size, 0 };
  return ::fcntl(liveness_directory.get(), F_OFD_SETLK, &range);
}

}  // namespace

/// Where the runtime has no room for another queue, it waits for one that other threads are using.
Result<std::unique_ptr<NativeQueue>> NativeStack::borrow(size_t buffer_size) {
  for (std::unique_lock lock{mutex_};;) {
    while (!pool_.empty()) {
      std::unique_ptr<NativeQueue> queue = std::move(pool_.back());
      pool_.pop_back();
      if (!queue->is_usable() || queue->buffer().size() < buffer_size) continue;
      ++borrowed_;
      return queue;
    }
    // It counts already, since the runtime may refuse another thread for its sake before the answer is here.
    ++borrowed_;
    lock.unlock();
    auto opened =
        NativeQueue::open(source_, 1, buffer_size == 0 ? 0 : std::bit_ceil(std::max(buffer_size, smallest_buffer)));
    lock.lock();
    if (opened) return opened;
    const Error refusal = opened.error();
    if (--borrowed_ == 0) returned_.notify_all();
    if (refusal.fault != Fault::failed || !await_return(lock)) return Failure{refusal};
  }
}

/// False if no queue is out, or none comes back in time.
bool NativeStack::await_return(std::unique_lock<std::mutex>& lock) {
  // The deadline is for a thread whose own permits hold all the queues.
  const Duration timeout = std::min<Duration>(source_->timeout, 24h);
  for (uint64_t seen = returns_; pool_.empty(); seen = returns_) {
    if (borrowed_ == 0) return false;
    if (returned_.wait_for(lock, timeout) == std::cv_status::timeout && seen == returns_) return false;
  }
  return true;
}

/// One whose request never came back is of no more use.
void NativeStack::give_back(std::unique_ptr<NativeQueue> queue) {
  const std::lock_guard lock{mutex_};
  if (queue->is_idle()) pool_.push_back(std::move(queue));
  ++returns_;
  --borrowed_ == 0 ? returned_.notify_all() : returned_.notify_one();
}

int64_t NativeStack::call(NativeQueue& queue, const weir_request& request, StopSignalWatcher& stop) const {
  weir_completion completion{};
  if (const int error = queue.submit({&request, 1}); error < 0) return error;
  queue.await_answer(false, stop);
  if (const int error = queue.reap({&completion, 1}, 1, Duration::max()); error < 0) return error;
  if (completion.result >= 0) return completion.result;
  const auto error = static_cast<int>(-completion.result);
  return refuse(error,
                fmt::format("cannot {} {} bytes at {} of {}: {}", op_names.at(request.op), request.size, request.offset,
                            in_quotes(source_->facts.mount), std::generic_category().message(error)));
}

int64_t NativeStack::transfer(weir_op op, std::byte* data, size_t size, uint64_t offset) {
  Result<std::unique_ptr<NativeQueue>> queue = borrow(std::min(size, largest_piece));
  if (!queue) return refuse(queue.error());
  std::byte* buffer = (*queue)->buffer().data();
  size_t done = 0;
  int64_t result = 0;
  StopSignalWatcher stop;
  do {
    const size_t piece = std::min(size - done, largest_piece);
    if (op == WEIR_WRITE) std::copy_n(data + done, piece, buffer);
    weir_request request{};
    request.op = op;
    request.offset = offset + done;
    request.size = piece;
    request.data = buffer;
    result = call(**queue, request, stop);
    if (result < 0) break;
    const size_t moved = std::min(piece, static_cast<size_t>(result));
    if (op == WEIR_READ) std::copy_n(buffer, moved, data + done);
    done += moved;
  } while (done < size && result == largest_piece);
  give_back(std::move(*queue));
  return result < 0 ? result : static_cast<int64_t>(done);
}

int64_t NativeStack::call_without_data(weir_op op, uint64_t size, uint64_t offset) {
  Result<std::unique_ptr<NativeQueue>> queue = borrow(0);
  if (!queue) return refuse(queue.error());
  weir_request request{};
  request.op = op;
  request.offset = offset;
  request.size = size;
  StopSignalWatcher stop;
  const int64_t result = call(**queue, request, stop);
  give_back(std::move(*queue));
  return result;
}

int64_t NativeStack::exchange(const Exchange& request, FunctionRef<void(std::byte*)> before,
                              FunctionRef<void(const std::byte*, int64_t)> after) {
  Result<std::unique_ptr<NativeQueue>> queue = borrow(request.description.size);
  // ENOENT would be taken to be about the key or the file.
  if (!queue)
    return queue.error().fault == Fault::not_found ? refuse(ESHUTDOWN, queue.error().text()) : refuse(queue.error());
  before((*queue)->buffer().data());
  bool is_answered = false;
  StopSignalWatcher own_stop;
  StopSignalWatcher& stop = request.stop != nullptr ? *request.stop : own_stop;
  const auto send = [&] {
    is_answered = false;
    return (*queue)->exchange(request.description, request.path, request.target, is_answered, stop);
  };
  int64_t result = send();
  for (int count = 0; files::is_challenge(result); ++count) {
    result = count < most_challenges ? meet_challenge(result, send) : -EBADF;
  }
  if (is_answered) after((*queue)->buffer().data(), result);
  give_back(std::move(*queue));
  if (result >= 0 || !is_answered) return result;
  const auto error = static_cast<int>(-result);
  return refuse(error, fmt::format("cannot {} {}in {}: {}", request.verb,
                                   request.path.empty() ? "" : in_quotes(request.path) + ' ',
                                   in_quotes(source_->facts.mount), kv::describe_error(error)));
}

int64_t NativeStack::liveness_lock() {
  const std::lock_guard lock{mutex_};
  if (liveness_directory_) return liveness_lock_;
  Result<Descriptor> opened = source_->open_liveness_directory();
  if (!opened) return refuse(opened.error());
  liveness_lock_ = static_cast<int64_t>(files::liveness_lock_from(random_number()));
  if (lock_bytes(*opened, F_RDLCK, liveness_lock_, files::liveness_lock_size) != 0)
    return refuse(system_failure("cannot tether open files").value());
  liveness_directory_ = std::move(*opened);
  return liveness_lock_;
}

/// A forked child, or a process that has changed its user, holds the descriptor that its files were opened with.
int64_t NativeStack::meet_challenge(int64_t challenge, FunctionRef<int64_t()> send_again) {
  {
    const std::lock_guard lock{mutex_};
    if (!liveness_directory_ || static_cast<uint64_t>(-challenge - liveness_lock_) >= files::liveness_lock_size)
      return -EBADF;
  }
  lock_bytes(liveness_directory_, F_UNLCK, -challenge, 1);
  const int64_t result = send_again();
  lock_bytes(liveness_directory_, F_RDLCK, -challenge, 1);
  return result;
}

void NativeStack::note_file(int64_t handle, std::optional<OpenedFile> file) {
  const std::lock_guard lock{mutex_};
  if (file) {
    files_[handle] = std::move(*file);
  } else {
    files_.erase(handle);
  }
}

OpenedFile NativeStack::file(int64_t handle) {
  const std::lock_guard lock{mutex_};
  const auto found = files_.find(handle);
  return found != files_.end() ? found->second : OpenedFile{};
}

Result<std::shared_ptr<const MappedEpoch>> NativeStack::current_epoch() {
  const std::lock_guard lock{mutex_};
  if (!epoch_ || !epoch_->view.is_current()) epoch_ = WEIR_TRY(MappedEpoch::of(*source_));
  return epoch_;
}

/// A change may turn an inline stack into a queued one, or back, while a call waits.
int NativeStack::ask(Permit& permit, Op op, std::string_view path, uint64_t size) {
  thread_local const auto held = std::make_shared<std::atomic<uint32_t>>(0);
  for (;;) {
    const Result<std::shared_ptr<const MappedEpoch>> epoch = current_epoch();
    if (!epoch) return refuse(epoch.error());
    if (!(*epoch)->view.shape->is_queued) {
      if (!permit.in_caller) permit.in_caller.emplace(op, path, Bytes{size});
      if (permit.in_caller->admit(*epoch)) return 0;
      continue;
    }
    permit.in_caller.reset();
    Result<std::unique_ptr<NativeQueue>> queue = borrow(0);
    if (!queue) return refuse(queue.error());
    const int granted = (*queue)->ask(*held > 0 ? Message::nested_ask : Message::ask, op, path, size);
    if (granted > 0) {
      permit.queue = std::move(*queue);
      permit.held = held;
      ++*held;
      return 0;
    }
    give_back(std::move(*queue));
    if (granted != -ESHUTDOWN || (*epoch)->view.is_current()) return granted;
  }
}

void NativeStack::report(Permit& permit, int64_t result) {
  if (permit.in_caller) permit.in_caller->report(result);
  if (!permit.queue) return;
  permit.queue->report(result);
  --*permit.held;
  give_back(std::move(permit.queue));
}

}  // namespace weir::native
