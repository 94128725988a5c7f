#include "client/native_stack.hpp"

#include <pthread.h>

#include <bit>

#include "base/random.hpp"
#include "guest/door/file_client.hpp"

namespace weir::native {
namespace {

constexpr size_t smallest_buffer = (64_KiB).count;

constinit std::mutex open_stacks_mutex;
/// Never destroyed, since a program may close a stack while it exits.
std::vector<NativeStack*>& open_stacks() {
  static auto* const all = new std::vector<NativeStack*>;
  return *all;
}

Result<std::shared_ptr<const MappedEpoch>> map_epoch(Source& source) {
  MachineClock::calibrate();
  const Descriptor shape_file = WEIR_TRY(source.open_segment(SegmentName::Part::shape));
  Mapping shape_memory = WEIR_TRY(Mapping::of(shape_file, PROT_READ));
  const auto* shape = reinterpret_cast<const Shape*>(shape_memory.bytes().data());
  if (shape->header.version != layout_version) return fail("the runtime is of another version of Weir");
  const Descriptor state_file = WEIR_TRY(source.open_segment(SegmentName::Part::state));
  Mapping state = WEIR_TRY(Mapping::of(state_file, PROT_READ | (shape->is_queued ? 0 : PROT_WRITE), shape->state_size));
  StackView view{shape, state.bytes().data(), {}};
  // libweir loads no code of the daemon's.
  view.lacks_code = view.extension().has_queues;
  for (size_t index = 0; index < shape->module_count && !view.is_queued(); ++index) {
    const ModuleType* type = WEIR_TRY(find_type(view.type(index)));
    view.hooks.at(index) = &type->hooks;
    view.observers.at(index) = type->observe;
  }
  return std::make_shared<const MappedEpoch>(MappedEpoch{std::move(shape_memory), std::move(state), view});
}

}  // namespace

NativeStack::NativeStack(std::shared_ptr<Source> source) : source_{std::move(source)} {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  ::pthread_once(&once, [] { ::pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child); });
  const std::lock_guard lock{open_stacks_mutex};
  open_stacks().push_back(this);
}

NativeStack::~NativeStack() {
  const std::lock_guard lock{open_stacks_mutex};
  std::erase(open_stacks(), this);
}

void NativeStack::before_fork() {
  open_stacks_mutex.lock();
  for (NativeStack* stack : open_stacks()) stack->mutex_.lock();
}

void NativeStack::after_fork_in_parent() {
  for (NativeStack* stack : open_stacks()) stack->mutex_.unlock();
  open_stacks_mutex.unlock();
}

void NativeStack::after_fork_in_child() {
  for (NativeStack* stack : open_stacks()) {
    // The threads that had borrowed queues, or waited for one, are the parent's.
    stack->borrowed_ = 0;
    std::construct_at(&stack->returned_);
    stack->source_->after_fork_in_child();
    stack->cached_values_.after_fork_in_child();
  }
  after_fork_in_parent();
}

Result<std::unique_ptr<NativeQueue>> NativeStack::borrow(size_t buffer_size) {
  for (std::unique_lock lock{mutex_};;) {
    while (!pool_.empty()) {
      std::unique_ptr<NativeQueue> queue = std::move(pool_.back());
      pool_.pop_back();
      if (!queue->is_usable() || queue->buffer().size() < buffer_size) continue;
      ++borrowed_;
      queue->timeout = source_->timeout;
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

void NativeStack::give_back(std::unique_ptr<NativeQueue> queue, bool is_kept) {
  const std::lock_guard lock{mutex_};
  if (is_kept) pool_.push_back(std::move(queue));
  ++returns_;
  --borrowed_ == 0 ? returned_.notify_all() : returned_.notify_one();
}

int64_t NativeStack::liveness_lock() {
  if (source_->has_port()) return 0;
  const std::lock_guard lock{mutex_};
  if (liveness_directory_) return liveness_lock_;
  Result<Descriptor> opened = source_->open_liveness_directory();
  if (!opened) return refuse(opened.error());
  liveness_lock_ = static_cast<int64_t>(files::liveness_lock_from(random_number()));
  if (const long error = guest::lock_bytes(opened->get(), F_RDLCK, liveness_lock_, files::liveness_lock_size);
      error != 0) {
    errno = static_cast<int>(-error);
    return refuse(system_failure("cannot take the liveness lock of open files").value());
  }
  liveness_descriptor_ = opened->get();
  liveness_directory_ = std::move(*opened);
  return liveness_lock_;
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
  if (!epoch_ || !epoch_->view.is_current()) epoch_ = WEIR_TRY(map_epoch(*source_));
  return epoch_;
}

}  // namespace weir::native
