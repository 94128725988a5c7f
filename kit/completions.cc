#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <weir/completions.hpp>
#include <weir/text.hpp>

namespace weir {
namespace {

constexpr uint64_t table_version = 1;
/// A multiple of every page size.
constexpr size_t chunk_size = (64_KiB).count;

/// A queue's id has 52 bits.
uint64_t key_of(RequestId id) { return id.queue * slots_in_a_queue + id.number % slots_in_a_queue; }

}  // namespace

struct CompletionTable::Record {
  /// `empty` while the other fields are written, so a kill at any instruction leaves a record that is whole or absent.
  std::atomic<State> state;
  RequestId id;
  uint64_t fingerprint;
  Outcome outcome;
};

struct CompletionTable::Chunk {
  uint64_t version;
  std::array<Record, (chunk_size - sizeof version) / sizeof(Record)> records;
};

CompletionTable::~CompletionTable() {
  for (Chunk* chunk : chunks_) ::munmap(chunk, chunk_size);
  if (descriptor_ >= 0) ::close(descriptor_);
}

Result<> CompletionTable::open(StackEnvironment& environment, const std::string& name) {
  environment_ = &environment;
  if (name.empty()) return {};
  const std::string path = environment.kept_file + "-completions-" + name;
  descriptor_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  const off_t size = descriptor_ >= 0 ? ::lseek(descriptor_, 0, SEEK_END) : -1;
  is_new_ = size == 0;
  int error = size < 0 ? -errno : add_chunk();
  while (error == 0 && chunks_.size() < static_cast<size_t>(size) / chunk_size) error = add_chunk();
  errno = -error;
  return error == 0 ? Result<>{} : system_failure("cannot record completed requests in " + in_quotes(path));
}

int CompletionTable::add_chunk() {
  const auto offset = static_cast<off_t>(chunks_.size() * chunk_size);
  const bool is_kept = descriptor_ >= 0;
  if (const int error = is_kept ? ::posix_fallocate(descriptor_, offset, chunk_size) : 0; error != 0) return -error;
  void* memory = ::mmap(nullptr, chunk_size, PROT_READ | PROT_WRITE, is_kept ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS,
                        descriptor_, is_kept ? offset : 0);
  if (memory == MAP_FAILED) return -errno;
  Chunk& chunk = *chunks_.emplace_back(static_cast<Chunk*>(memory));
  if (chunk.version != table_version) std::memset(memory, 0, chunk_size);
  chunk.version = table_version;
  for (Record& record : chunk.records) {
    if (record.state == State::empty) {
      free_.push_back(&record);
    } else {
      slots_.emplace(key_of(record.id), Slot{&record});
    }
  }
  return 0;
}

std::vector<CompletionTable::Doubt> CompletionTable::in_doubt() const {
  std::vector<Doubt> doubts;
  for (const auto& [key, slot] : slots_) {
    if (slot.record->state == State::prepared) doubts.push_back({slot.record->id, slot.record->outcome});
  }
  return doubts;
}

CompletionTable::Slot* CompletionTable::find(RequestId id) {
  const auto found = id.queue != 0 ? slots_.find(key_of(id)) : slots_.end();
  return found != slots_.end() ? &found->second : nullptr;
}

const CompletionTable::Outcome* CompletionTable::find_replayed(const Request& request, uint64_t fingerprint) {
  Slot* slot = request.is_replayed ? find(request.id) : nullptr;
  if (slot == nullptr || slot->is_spent) return nullptr;
  const Record& record = *slot->record;
  if (record.state != State::confirmed || record.id.number != request.id.number || record.fingerprint != fingerprint) {
    return nullptr;
  }
  slot->is_spent = true;
  return &record.outcome;
}

int CompletionTable::reserve(RequestId id) {
  if (id.queue == 0 || find(id) != nullptr) return 0;
  if (free_.empty()) {
    free_ended_queues();
    // Keep half of the table free, so that the scan above costs amortized constant time for each new slot.
    int error = 0;
    while (error == 0 && free_.size() <= slots_.size()) error = add_chunk();
    if (free_.empty()) return error;
  }
  slots_.emplace(key_of(id), Slot{free_.back()});
  free_.pop_back();
  return 0;
}

void CompletionTable::free_ended_queues() {
  std::erase_if(slots_, [this](const auto& each) {
    if (environment_->has_queue(each.first / slots_in_a_queue)) return false;
    each.second.record->state = State::empty;
    free_.push_back(each.second.record);
    return true;
  });
}

void CompletionTable::prepare(const Request& request, uint64_t fingerprint, const Outcome& outcome) {
  Slot* slot = find(request.id);
  if (slot == nullptr) return;
  slot->is_spent = request.is_replayed;
  Record& record = *slot->record;
  // Only a kill can interrupt these stores, and a kill acts like a signal. So the compiler must keep their order, but
  // the processor needs no fence.
  record.state.store(State::empty, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  record.id = request.id;
  record.fingerprint = fingerprint;
  record.outcome = outcome;
  record.state.store(State::prepared, std::memory_order_release);
}

void CompletionTable::settle(RequestId id, State state) {
  Slot* slot = find(id);
  if (slot != nullptr && slot->record->id.number == id.number)
    slot->record->state.store(state, std::memory_order_release);
}

}  // namespace weir
