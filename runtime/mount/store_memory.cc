#include "runtime/mount/store_memory.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <future>
#include <sstream>

#include "base/files.hpp"
#include "base/messages.hpp"
#include "base/numbers.hpp"
#include "base/random.hpp"
#include "base/threads.hpp"
#include "guest/shared/aligned_mapping.hpp"
#include "runtime/queues/mapping_guard.hpp"

namespace weir {
namespace {

constexpr Bytes largest_default_cache = 1_GiB;

size_t cache_size_for(const SharedCachePlan& wanted) {
  constexpr size_t unit = SharedCacheWriter::smallest_size;
  const Bytes size = wanted.size ? *wanted.size : std::min(Bytes{usable_memory().count / 8}, largest_default_cache);
  return std::clamp<size_t>(size.count / unit * unit, unit, SharedCacheWriter::largest_size);
}

}  // namespace

/// A file of shared memory whose pages are not reserved, mapped whole.
class SparseMemory {
 public:
  SparseMemory(Descriptor file, size_t size, size_t reserved) : file_{std::move(file)} {
    // Passing this limit would raise a signal.
    rlimit largest{};
    if (!file_ || ::getrlimit(RLIMIT_FSIZE, &largest) != 0 || largest.rlim_cur < size) return;
    if (::fchmod(file_.get(), 0600) != 0 || ::ftruncate(file_.get(), static_cast<off_t>(size)) != 0 ||
        ::posix_fallocate(file_.get(), 0, static_cast<off_t>(reserved)) != 0) {
      return;
    }
    std::byte* address = map_aligned(size, PROT_READ | PROT_WRITE, file_.get(), SharedCache::huge_page);
    if (address == nullptr) return;
    bytes_ = {address, size};
    // It holds plain data of a store that may be encrypted.
    ::madvise(address, size, MADV_DONTDUMP);
  }
  SparseMemory(const SparseMemory&) = delete;
  ~SparseMemory() {
    if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
  }

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  [[nodiscard]] int descriptor() const { return file_.get(); }

 private:
  Descriptor file_;
  std::span<std::byte> bytes_;
};

class StoreMemory::Table : public SparseMemory {
 public:
  Table(const std::filesystem::path& path, bool is_guarded)
      : SparseMemory{Descriptor{::open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)},
                     CallerTable::size, CallerTable::chunk_size} {
    if (bytes().empty()) return;
    if (is_guarded) guard_.emplace(bytes());
    table.owner = ::geteuid();
    if (std::exchange(table.header().version, CallerTable::own_version) != CallerTable::own_version) {
      table.header().last_chunk = 0;
    }
  }

  CallerTable table{bytes().data(), descriptor()};

 private:
  std::optional<MappingGuard> guard_;
};

/// It is no file of the runtime's directory, whose file system may be far smaller.
class StoreMemory::Cache : public SparseMemory {
 public:
  explicit Cache(const SharedCachePlan& wanted)
      : SparseMemory{Descriptor{::memfd_create("weir-cache", MFD_CLOEXEC)}, cache_size_for(wanted),
                     SharedCache::table_offset} {
    if (bytes().empty()) return;
    writer.emplace(bytes());
    auto& header = *reinterpret_cast<SharedCache::Header*>(bytes().data());
    header.checks_modes = wanted.checks_modes;
    header.is_for_all_allowed = wanted.is_for_all_allowed;
    std::future<void> is_held = held_.get_future();
    try {
      holder_ = start_thread("weir-cache", [&] { hold(reinterpret_cast<pthread_mutex_t*>(&header.holder)); });
      is_held.wait();
    } catch (const std::system_error&) {
      writer.reset();
    }
  }
  ~Cache() {
    withdraw();
    // Callers may keep their mappings for long.
    if (writer) ::madvise(bytes().data(), bytes().size(), MADV_REMOVE);
  }

  void withdraw() {
    if (!holder_.joinable()) return;
    withdrawn_.set_value();
    holder_.join();
  }

  std::optional<SharedCacheWriter> writer;

 private:
  /// A robust mutex belongs to a thread, so one thread does nothing but hold it.
  void hold(pthread_mutex_t* mutex) {
    pthread_mutexattr_t robust;
    ::pthread_mutexattr_init(&robust);
    ::pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    ::pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    ::pthread_mutex_init(mutex, &robust);
    ::pthread_mutex_lock(mutex);
    const std::future<void> end = withdrawn_.get_future();
    held_.set_value();
    end.wait();
    ::pthread_mutex_unlock(mutex);
  }

  std::promise<void> held_;
  std::promise<void> withdrawn_;
  std::thread holder_;
};

StoreMemory::StoreMemory(std::filesystem::path table_path) : table_path_{std::move(table_path)} {}
StoreMemory::~StoreMemory() = default;

void StoreMemory::prepare_for(const Plan& plan, bool guards_table) {
  if (plan.shared_cache && !table_) table_ = std::make_unique<Table>(table_path_, guards_table);
}

void StoreMemory::update(const Plan& plan, StateHeader& header) {
  const SharedCachePlan wanted = plan.shared_cache.value_or(SharedCachePlan{});
  const auto users_of = [](const Allowed& allowed) {
    return std::tie(allowed.everyone, allowed.users, allowed.groups);
  };
  if (cache_ && wanted == wanted_ && users_of(plan.allowed) == users_of(allowed_)) return;
  kind_ = plan.mount.kind;
  wanted_ = wanted;
  allowed_ = plan.allowed;
  cache_.reset();
  if (table_) table_->table.is_for_all_allowed = wanted.is_for_all_allowed;
  if (wanted.is_usable && table() != nullptr) cache_ = std::make_unique<Cache>(wanted);
  const uint32_t number = static_cast<uint32_t>(random_number()) << 2U | 2U |
                          (wanted.is_for_all_allowed ? StateHeader::cache_is_for_all_allowed : 0);
  header.cache_number = cache(kind_) != nullptr ? number : 0;
}

void StoreMemory::withdraw() {
  if (cache_) cache_->withdraw();
}

void StoreMemory::remove_table() const { ::unlink(table_path_.c_str()); }

SharedCacheWriter* StoreMemory::cache(Kind served) const {
  return cache_ && cache_->writer && served == kind_ ? &*cache_->writer : nullptr;
}

const CallerTable* StoreMemory::table() const { return table_ && !table_->bytes().empty() ? &table_->table : nullptr; }

Result<Descriptor> StoreMemory::open(SegmentName::Part part, const Peer& peer) const {
  if (cache(kind_) == nullptr) return fail("the stack shares no cache", Fault::not_found);
  if (!table()->is_open_to(peer.user))
    return fail("permission denied: the cache is not shared with this user", Fault::denied);
  const bool is_table = part == SegmentName::Part::table;
  const std::string link = link_in_proc(is_table ? table_->descriptor() : cache_->descriptor());
  Descriptor opened{::open(link.c_str(), (is_table ? O_RDWR : O_RDONLY) | O_CLOEXEC)};
  if (!opened) return system_failure("cannot open the stack's shared cache");
  return opened;
}

Bytes usable_memory() {
  auto least = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  std::istringstream groups{read_whole("/proc/self/cgroup").value_or("")};
  for (std::string line; std::getline(groups, line);) {
    const bool is_unified = line.starts_with("0::");
    if (!is_unified && line.find(":memory:") == std::string::npos) continue;
    const std::filesystem::path top = is_unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (std::filesystem::path group = line.substr(line.find(":/") + 2);; group = group.parent_path()) {
      const auto limit = read_whole(top / group / (is_unified ? "memory.max" : "memory.limit_in_bytes"));
      if (const uint64_t bytes = number_in(limit.value_or("")); bytes > 0) least = std::min(least, bytes);
      if (!group.has_relative_path()) break;
    }
  }
  return Bytes{least};
}

}  // namespace weir
