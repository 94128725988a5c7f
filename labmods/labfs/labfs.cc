#include <fmt/core.h>
#include <unistd.h>

#include <bit>
#include <mutex>
#include <weir/module.hpp>

#include "operation.hpp"

namespace weir::labmods {
namespace {

/// The value of Key::format.
struct Format {
  static constexpr uint32_t own_version = 1;

  uint32_t version = own_version;
  uint32_t block_size = 0;

  static bool is_block_size(uint64_t size) {
    return std::has_single_bit(size) && size >= (4_KiB).count && size <= (1_MiB).count;
  }
};

/// Allows one labfs at a time on a store. Two would each trust their own cache of the store.
class Claim {
 public:
  Claim() = default;
  Claim(const Claim&) = delete;
  ~Claim() { release(); }

  bool take(uint64_t store) {
    const std::lock_guard lock{mutex};
    if (claimed.insert(store).second) store_ = store;
    return store_ != 0;
  }
  void release() {
    if (store_ == 0) return;
    const std::lock_guard lock{mutex};
    claimed.erase(std::exchange(store_, 0));
  }

 private:
  static inline std::mutex mutex;
  static inline std::set<uint64_t> claimed;
  uint64_t store_ = 0;
};

Failure store_failure(int64_t error) {
  return fail(std::string{"labfs cannot use its store: "} + kv::describe_error(static_cast<int>(-error)));
}

}  // namespace

/// Operations run one at a time, and each is one batch. Only block reads and syncs overlap the current operation.
struct Labfs {
  static constexpr auto name = "labfs";
  static constexpr auto help = "A file system, kept in a key-value store";
  static constexpr auto takes = Kind::file;
  static constexpr auto emits = Kind::key_value;

  static constexpr Duration sweep_interval = 250ms;
  static constexpr size_t files_in_a_sweep = 256;

  struct Options {
    Located<Bytes> block{16_KiB};
    static constexpr auto fields = std::tuple{
        field("block", &Options::block, "How much of a file one value holds; it counts when the file system is made")};
  };

  static Result<> configure(const Options& wanted, Setup& setup) {
    setup.holds_files();
    setup.remembers_the_rest();
    if (Format::is_block_size(wanted.block.value.count)) return {};
    return bad_input(wanted.block.where, "a block is a power of two from 4KiB to 1MiB");
  }
  static bool accepts(const Options& /*options*/) { return true; }

  Task<Result<>> start(Executor& given) {
    executor = &given;
    timer = {[](void* self) { static_cast<Labfs*>(self)->sweep().then([](int64_t /*unused*/) {}); }, this};
    system.emplace().is_inspected = given.environment().is_inspected;
    Result<> started = system->open_files.start(given.environment());
    if (started) started = system->completions.open(given.environment(), name);
    if (started) started = co_await open_store();
    if (started) {
      plan_sweep();
    } else {
      claim.release();
    }
    co_return started;
  }

  Task<Result<>> open_store() {
    const Next next{*executor};
    kv::Usage usage;
    Request examination{.kind = Kind::key_value, .op = Op::statfs, .size = {sizeof usage}};
    examination.data = std::as_writable_bytes(std::span{&usage, 1});
    int64_t result = co_await next.send(examination);
    if (result < 0) co_return store_failure(result);
    if (!claim.take(usage.identity)) {
      co_return fail(
          "another labfs has this store; link to its stack instead, as in {type: link, to: fs::PATH, at: labfs}");
    }

    Format format{.block_size = static_cast<uint32_t>(options.block.value.count)};
    result = co_await next.get(labfs::Key::format, std::as_writable_bytes(std::span{&format, 1}));
    if (result == -ENOENT && !system->is_inspected) result = co_await make_file_system(format);
    if (result == -ENOENT) co_return fail("the store holds no file system");
    if (result == -EEXIST) co_return fail("the store has keys that begin with \"fs/\", but no file system");
    if (result == -EBADMSG && system->is_inspected) {
      executor->say("the file system's format record is damaged, so the option `block` is believed");
    } else if (result < 0) {
      co_return store_failure(result);
    }
    if (format.version != Format::own_version || !Format::is_block_size(format.block_size)) {
      co_return fail(fmt::format("the file system is of version {}, and this Weir reads version {}", format.version,
                                 Format::own_version));
    }
    system->volume.block_size = format.block_size;
    const labfs::Volume::Visit note_orphan = [this](std::string_view key) {
      return system->orphans.insert(labfs::Key::number_in(key.substr(labfs::Key::orphans.size()))).second;
    };
    result = co_await labfs::Volume::list(next, labfs::Key::orphans, "", note_orphan);
    if (result >= 0) result = co_await labfs::resolve_in_doubt(*system, next);
    if (result < 0) co_return store_failure(result);
    co_return Result<>{};
  }

  Task<int64_t> make_file_system(const Format& format) {
    const Next next{*executor};
    bool has_keys = false;
    const labfs::Volume::Visit note_key = [&has_keys](std::string_view /*key*/) { return !(has_keys = true); };
    LABFS_TRY(co_await labfs::Volume::list(next, labfs::Key::all, "", note_key));
    if (has_keys) co_return -EEXIST;
    const int64_t now = Duration{std::chrono::system_clock::now().time_since_epoch()}.count();
    system->volume.create(files::root, {0, 0, files::root, now, now, now, S_IFDIR | 0755, ::geteuid(), ::getegid(), 2});
    system->volume.put(labfs::Key::format, std::as_bytes(std::span{&format, 1}));
    const RequestId nobody;
    const int64_t error = co_await system->volume.commit(next, nobody);
    system->volume.end_operation();
    if (error < 0) co_return error;
    co_return co_await next.sync(Kind::key_value);
  }

  Task<> stop() {
    co_await operation_mutex.lock();
    executor->clear(timer);
    operation_mutex.unlock();
    claim.release();
  }

  Verdict submit(Request& request, Context& /*context*/) {
    if (request.asks_permission || request.kind == Kind::block) return done(-EOPNOTSUPP);
    serve(request).then([](int64_t /*unused*/) {});
    return hold();
  }

  Task<int64_t> serve(Request& request) {
    labfs::FollowUp follow_up{.syncs = request.op == Op::sync};
    int64_t result = 0;
    if (!follow_up.syncs) {
      co_await operation_mutex.lock();
      for (bool is_over = false; !is_over;) {
        labfs::Operation operation{*system, *executor, request};
        result = co_await operation.run();
        if (result >= 0) follow_up = operation.follow_up;
        // If the store is full, remove the orphans that are kept only in case the kernel wants them, and retry.
        is_over = result != -ENOSPC || system->lingering.empty();
        if (!is_over) co_await labfs::remove_unused_orphans(*system, Next{*executor}, Instant::max());
      }
      plan_sweep();
      const bool has_ended = !follow_up.syncs && follow_up.room.empty();
      if (has_ended) executor->release(request, done(result));
      operation_mutex.unlock();
      if (has_ended) co_return 0;
    }
    const Next next{*executor, &request};
    int64_t error = 0;
    if (follow_up.syncs) {
      error = co_await next.sync(Kind::key_value);
    } else {
      error = co_await labfs::read_blocks(next, system->volume.block_size, follow_up);
    }
    executor->release(request, done(error < 0 ? error : result));
    co_return 0;
  }

  void plan_sweep() {
    const bool is_needed = system->open_files.has_locked() || !system->orphans.empty();
    if (timer.place == Timer::unset && is_needed && !system->is_inspected) {
      executor->set(timer, executor->now() + sweep_interval);
    }
  }

  /// Finds the files whose programs closed them without telling labfs, and frees those files that have no name left.
  Task<int64_t> sweep() {
    co_await operation_mutex.lock();
    system->open_files.sweep(files_in_a_sweep);
    co_await labfs::remove_unused_orphans(*system, Next{*executor}, executor->now());
    plan_sweep();
    operation_mutex.unlock();
    co_return 0;
  }

  Options options;
  Executor* executor = nullptr;
  std::optional<labfs::FileSystem> system;
  Claim claim;
  TaskMutex operation_mutex;
  Timer timer;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Labfs)
