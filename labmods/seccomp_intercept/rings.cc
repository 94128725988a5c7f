#include "rings.hpp"

#include "copies.hpp"
#include "guest/arch/cpu.hpp"
#include "guest/attach/filter.hpp"
#include "guest/shared/machine_clock.hpp"

namespace weir::supervisor {
namespace {

// Newer than the headers that Weir is built with.
constexpr uint32_t has_no_index_array = 1U << 16U;
constexpr uint32_t resizes_rings = 33;
constexpr uint32_t registers_by_index = 1U << 31U;

constexpr uint32_t size_flags = IORING_SETUP_CQSIZE | IORING_SETUP_CLAMP;
constexpr uint32_t layout_flags = size_flags | IORING_SETUP_SQE128 | IORING_SETUP_CQE32 | has_no_index_array;
constexpr uint32_t most_registered_files = 1U << 20U;

class Mapping {
 public:
  Mapping(int ring, size_t size, uint64_t offset, int protection = PROT_READ)
      : size_{size}, address_{system_call(SYS_mmap, nullptr, size, protection, MAP_SHARED, ring, offset)} {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (address_ > 0) system_call(SYS_munmap, address_, size_);
  }

  explicit operator bool() const { return address_ > 0; }

  /// A copy, since the program may write there at any time; zeroes from outside the mapping.
  template <class T>
  [[nodiscard]] T at(size_t offset) const {
    T value{};
    if (address_ > 0 && offset + sizeof value <= size_) {
      std::memcpy(&value, reinterpret_cast<const char*>(address_) + offset, sizeof value);
    }
    std::atomic_thread_fence(std::memory_order_acquire);
    return value;
  }

  void refuse_entry(size_t offset, int error) const {
    if (address_ <= 0 || offset + sizeof(io_uring_sqe) > size_) return;
    guest::refuse(*reinterpret_cast<io_uring_sqe*>(address_ + static_cast<long>(offset)), error);
  }

 private:
  size_t size_;
  long address_;
};

struct RegisteredFile {
  /// Empty for what holds no data.
  std::string path;
  int64_t size;
};

struct Pending {
  uint32_t number;
  uint32_t index;
  guest::AsyncRequest request;
  std::optional<RegisteredFile> file;
};

Reply serve_registered(Call& call, const Pending& pending) {
  const auto& [number, index, request, file] = pending;
  if (!file) call.task().report_problem(guest::unknown_registered_file);
  if (!file || file->path.empty()) return proceed;
  uint64_t size = request.vector != 0 ? call.task().vector_size(request.vector, request.size) : request.size;
  struct stat status {};
  if (request.op == Op::read && request.offset >= 0 && guest::bytes_within(file->size, request.offset, size) < size &&
      guest::status_at(AT_FDCWD, file->path.c_str(), status, guest::Freshness::current_size) &&
      S_ISREG(status.st_mode)) {
    size = guest::bytes_within(status.st_size, request.offset, size);
  }
  Side side = side_of(request);
  side.path = file->path;
  side.flags |= call_flag::on_descriptor;
  return call.pay(side, {Bytes{moves_data(request.op) ? size : 0}, 1}, number);
}

/// The supervisor never sees a call's results, so it learns the layout from a ring of its own that is made alike.
std::optional<io_uring_params> layout_of_twin(uint32_t entries, uint32_t completions, uint32_t flags) {
  io_uring_params parameters{};
  parameters.cq_entries = completions;
  parameters.flags = flags & layout_flags;
  const ScopedDescriptor twin{system_call(SYS_io_uring_setup, entries, &parameters)};
  parameters.flags = flags;
  return twin ? std::optional{parameters} : std::nullopt;
}

}  // namespace

struct RingTable::Ring {
  explicit Ring(ino_t its_inode) : inode{its_inode} {}

  [[nodiscard]] size_t entry_size() const {
    return sizeof(io_uring_sqe) * ((parameters->flags & IORING_SETUP_SQE128) != 0 ? 2 : 1);
  }

  bool map(Task& task, int descriptor) {
    if (header && entries) return true;
    const ScopedDescriptor ring = task.borrow(descriptor);
    const size_t array_end = parameters->sq_off.array + parameters->sq_entries * sizeof(uint32_t);
    header.emplace(ring.get(), (parameters->flags & has_no_index_array) != 0 ? cpu::page_size() : array_end,
                   IORING_OFF_SQ_RING);
    entries.emplace(ring.get(), parameters->sq_entries * entry_size(), IORING_OFF_SQES, PROT_READ | PROT_WRITE);
    if (*header && *entries) return true;
    unmap();
    return false;
  }

  void unmap() {
    header.reset();
    entries.reset();
  }

  /// The kernel may stop before an entry, which a later call then submits. That entry is not charged twice.
  std::vector<Pending> take(uint32_t most) {
    if (!header) return {};
    const auto head = header->at<uint32_t>(parameters->sq_off.head);
    const uint32_t count =
        std::min({most, header->at<uint32_t>(parameters->sq_off.tail) - head, parameters->sq_entries});
    const uint32_t paid = paid_until && *paid_until - head <= parameters->sq_entries ? *paid_until - head : 0;
    std::vector<Pending> pending;
    for (uint32_t number = head + paid; number - head < count; ++number) {
      uint32_t index = number & (parameters->sq_entries - 1);
      if ((parameters->flags & has_no_index_array) == 0) {
        index = header->at<uint32_t>(parameters->sq_off.array + index * sizeof(uint32_t));
      }
      guest::each_request(entries->at<io_uring_sqe>(index * entry_size()), [&](const guest::AsyncRequest& request) {
        const auto file = request.is_registered ? files.find(static_cast<uint32_t>(request.descriptor)) : files.end();
        pending.push_back({number, index, request, file != files.end() ? std::optional{file->second} : std::nullopt});
      });
    }
    paid_until = head + std::max(paid, count);
    return pending;
  }

  const ino_t inode;

  // The table's lock guards these two.
  /// Leads to the ring for as long as the program has it open.
  std::string route;
  Instant used_at{};

  std::mutex mutex;
  bool is_looked_up = false;
  /// Nothing if its entries cannot be read.
  std::optional<io_uring_params> parameters;
  std::optional<Mapping> header;
  std::optional<Mapping> entries;
  std::optional<uint32_t> paid_until;
  std::map<uint32_t, RegisteredFile> files;
};

Reply RingTable::serve(Call& call) {
  if (call.shape().number == SYS_io_uring_setup) return set_up(call);
  if (call.shape().number == SYS_io_uring_enter) return enter(call);
  note_registration(call);
  return proceed;
}

void RingTable::add_layout(const RingLayouts::Entry& entry) {
  const std::scoped_lock lock{mutex_};
  layouts_.entries[layouts_.count++ % layouts_.entries.size()] = entry;
}

Reply RingTable::set_up(Call& call) {
  Task& task = call.task();
  const std::optional<io_uring_params> asked = task.read<io_uring_params>(call.argument(1));
  if (!asked) return proceed;
  const std::string_view obstacle = guest::obstacle_in_ring(asked->flags);
  if (!obstacle.empty() &&
      (task.any(&guest::Link::refuses_unseen_rings) || !task.tolerate(task.caller().program, obstacle))) {
    return -EPERM;
  }
  if (const auto layout = layout_of_twin(static_cast<uint32_t>(call.argument(0)), asked->cq_entries, asked->flags)) {
    add_layout({task.caller().pid, 0, *layout});
  }
  return proceed;
}

/// The kernel moves the ring to new memory, unless it refuses; the next look tells which by the sizes.
void RingTable::note_resize(Call& call) {
  Task& task = call.task();
  const std::optional<io_uring_params> asked = task.read<io_uring_params>(call.argument(2));
  const std::shared_ptr<Ring> ring = find(task, call.descriptor(0), (call.argument(1) & registers_by_index) != 0);
  if (!asked || ring == nullptr) return;
  const std::scoped_lock lock{ring->mutex};
  if (!ring->parameters) return;
  const uint32_t flags = (ring->parameters->flags & ~size_flags) | (asked->flags & size_flags);
  if (const auto layout = layout_of_twin(asked->sq_entries, asked->cq_entries, flags)) {
    add_layout({task.caller().pid, ring->inode, *layout});
  }
  ring->unmap();
  ring->is_looked_up = false;
}

/// The one that was announced for this ring, or else the latest of its size, preferring those of its own process.
std::optional<io_uring_params> RingTable::layout_of(Task& task, int descriptor, ino_t inode) {
  const Mapping header{task.borrow(descriptor).get(), cpu::page_size(), IORING_OFF_SQ_RING};
  std::optional<io_uring_params> inherited;
  const std::scoped_lock lock{mutex_};
  for (uint64_t age = 1; age <= std::min<uint64_t>(layouts_.count, layouts_.entries.size()); ++age) {
    const auto& [process, announced, parameters] = layouts_.entries[(layouts_.count - age) % layouts_.entries.size()];
    const bool fits = header.at<uint32_t>(parameters.sq_off.ring_entries) == parameters.sq_entries &&
                      header.at<uint32_t>(parameters.cq_off.ring_entries) == parameters.cq_entries;
    if (announced == inode && (fits || !header)) return parameters;
    if (announced != 0 || !fits) continue;
    if (process == task.caller().pid) return parameters;
    if (!inherited) inherited = parameters;
  }
  return inherited;
}

std::shared_ptr<RingTable::Ring> RingTable::find(Task& task, int descriptor, bool is_index) {
  if (is_index) {
    const auto registered = task.registered_rings.find(static_cast<uint32_t>(descriptor));
    descriptor = registered != task.registered_rings.end() ? registered->second : -1;
  }
  const std::optional<OpenFile> file = task.file(descriptor);
  if (!file && is_index && sees_every_ring_) task.report_problem("its io_uring ring has no descriptor");
  if (!file) return nullptr;
  std::shared_ptr<Ring> ring;
  {
    const std::scoped_lock lock{mutex_};
    std::shared_ptr<Ring>& entry = rings_[file->status.st_ino];
    if (entry == nullptr) entry = std::make_shared<Ring>(file->status.st_ino);
    ring = entry;
    ring->route = "/proc/" + std::to_string(task.caller().pid) + "/fd/" + std::to_string(descriptor);
    ring->used_at = machine_clock().now();
  }
  const std::scoped_lock lock{ring->mutex};
  if (!ring->is_looked_up) ring->parameters = layout_of(task, descriptor, file->status.st_ino);
  ring->is_looked_up = true;
  // A polled ring was reported when it was set up.
  if (ring->parameters && !guest::obstacle_in_ring(ring->parameters->flags).empty()) return nullptr;
  if (ring->parameters && ring->map(task, descriptor)) return ring;
  if (ring->parameters || sees_every_ring_) task.report_problem("Weir's supervisor cannot read its io_uring ring");
  return nullptr;
}

Reply RingTable::enter(Call& call) {
  Task& task = call.task();
  const auto flags = static_cast<uint32_t>(call.argument(3));
  if (flags == guest::ring_announcement) {
    const std::optional<OpenFile> file = task.file(call.descriptor(0));
    const std::optional<io_uring_params> parameters = task.read<io_uring_params>(call.argument(4));
    if (file && parameters) add_layout({task.caller().pid, file->status.st_ino, *parameters});
    find(task, call.descriptor(0), false);
    return 0;
  }
  const std::shared_ptr<Ring> ring = find(task, call.descriptor(0), (flags & IORING_ENTER_REGISTERED_RING) != 0);
  if (ring == nullptr) return proceed;
  std::unique_lock lock{ring->mutex};
  const std::vector<Pending> pending = ring->take(static_cast<uint32_t>(call.argument(1)));
  lock.unlock();
  for (const Pending& each : pending) {
    const Reply reply =
        each.request.is_registered ? serve_registered(call, each) : serve_entry(call, each.request, each.number);
    // Only a guard is worth writing to the program's ring.
    if (!reply || (reply != -restart && !call.needs(Needs::exact_paths))) continue;
    const std::scoped_lock again{ring->mutex};
    if (reply == -restart) {
      ring->paid_until = each.number;
      return reply;
    }
    if (ring->entries) ring->entries->refuse_entry(each.index * ring->entry_size(), static_cast<int>(-*reply));
  }
  return proceed;
}

void RingTable::note_registration(Call& call) {
  Task& task = call.task();
  const uint32_t opcode = static_cast<uint32_t>(call.argument(1)) & ~registers_by_index;
  if (opcode == resizes_rings) return note_resize(call);
  uint64_t descriptors = call.argument(2);
  auto count = static_cast<uint32_t>(call.argument(3));
  uint32_t first = 0;
  if (opcode == IORING_REGISTER_RING_FDS || opcode == IORING_UNREGISTER_RING_FDS) {
    for (uint32_t item = 0; item < count; ++item) {
      const auto update = task.read<io_uring_rsrc_update>(descriptors + item * sizeof(io_uring_rsrc_update));
      if (!update) break;
      // Asked to choose, the kernel takes the lowest free index.
      uint32_t index = update->offset == UINT32_MAX ? 0 : update->offset;
      while (update->offset == UINT32_MAX && task.registered_rings.contains(index)) ++index;
      task.registered_rings[index] = static_cast<int>(update->data);
      if (opcode == IORING_UNREGISTER_RING_FDS) task.registered_rings.erase(index);
    }
    return;
  }
  if (opcode == IORING_REGISTER_FILES2) {
    const auto table = task.read<io_uring_rsrc_register>(descriptors).value_or(io_uring_rsrc_register{});
    descriptors = table.data;
    count = table.nr;
  } else if (opcode == IORING_REGISTER_FILES_UPDATE || opcode == IORING_REGISTER_FILES_UPDATE2) {
    const auto update = task.read<io_uring_rsrc_update>(descriptors).value_or(io_uring_rsrc_update{});
    if (opcode == IORING_REGISTER_FILES_UPDATE2) {
      count = task.read<io_uring_rsrc_update2>(descriptors).value_or(io_uring_rsrc_update2{}).nr;
    }
    descriptors = update.data;
    first = update.offset;
  } else if (opcode != IORING_REGISTER_FILES && opcode != IORING_UNREGISTER_FILES) {
    return;
  }

  const std::shared_ptr<Ring> ring = find(task, call.descriptor(0), (call.argument(1) & registers_by_index) != 0);
  std::vector<int> numbers(descriptors != 0 ? std::min(count, most_registered_files) : 0);
  if (ring == nullptr || !task.read(descriptors, numbers.data(), numbers.size() * sizeof(int))) return;
  // A ring keeps the file itself, so a later move would not reach it.
  for (const int number : call.needs(Needs::copies) ? std::span{numbers} : std::span<int>{}) leave_copy(call, number);
  const std::scoped_lock lock{ring->mutex};
  if (opcode == IORING_UNREGISTER_FILES) ring->files.clear();
  for (uint32_t index = first; const int number : numbers) {
    if (const std::optional<OpenFile> file = number >= 0 ? task.file(number) : std::nullopt) {
      ring->files[index] = {std::string{file->holds_data() ? file->path : ""}, file->status.st_size};
    } else if (number != IORING_REGISTER_FILES_SKIP) {
      ring->files.erase(index);
    }
    ++index;
  }
}

void RingTable::release_idle_since(Instant time) {
  const std::scoped_lock lock{mutex_};
  std::erase_if(rings_, [&](const auto& entry) {
    const auto& [inode, ring] = entry;
    // Nobody else has it, and nobody can get it without the table's lock.
    if (ring.use_count() > 1 || ring->used_at >= time) return false;
    ring->unmap();
    struct stat status {};
    return !guest::status_at(AT_FDCWD, ring->route.c_str(), status, guest::Freshness::cached) || status.st_ino != inode;
  });
}

}  // namespace weir::supervisor
