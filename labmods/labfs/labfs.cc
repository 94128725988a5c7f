#include <fmt/core.h>
#include <unistd.h>

#include <bit>
#include <mutex>
#include <weir/module.hpp>

#include "block_reads.hpp"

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

/// Operations run one at a time, and each is one batch. None waits for the device to read or to sync while it is the
/// current one: it does that afterwards, or else beforehand and starts again.
struct Labfs {
  static constexpr auto name = "labfs";
  static constexpr auto help = "A file system, kept in a key-value store";
  static constexpr auto takes = Kind::file;
  static constexpr auto emits = Kind::key_value;

  static constexpr Duration sweep_interval = 250ms;
  static constexpr Duration first_sweep_pause = 1ms;
  static constexpr size_t files_in_a_sweep = 256;
  /// Other operations may keep changing what was read for a restart. After this many, the operation reads it itself.
  static constexpr int most_restarts = 64;

  struct Options {
    Located<Bytes> block{16_KiB};
    std::optional<Bytes> shared_cache;
    Located<bool> share_with_allowed{false};

    static constexpr auto fields = std::tuple{
        field("block", &Options::block, "How much of a file one value holds; it counts when the file system is made"),
        field("shared_cache", &Options::shared_cache,
              "The most memory for what callers read by themselves; left out, an eighth of all, up to 1GiB"),
        field("share_with_allowed", &Options::share_with_allowed,
              "Whether all whom the stack allows share that cache, and not only root and the runtime's user")};
  };

  static Result<> configure(const Options& wanted, Setup& setup) {
    setup.holds_files();
    setup.remembers_the_rest();
    setup.shares_cache(wanted.shared_cache, wanted.share_with_allowed);
    if (Format::is_block_size(wanted.block.value.count)) return {};
    return bad_input(wanted.block.where, "a block is a power of two from 4KiB to 1MiB");
  }
  static bool accepts(const Options& /*options*/) { return true; }

  Task<Result<>> start(Executor& given) {
    executor = &given;
    timer = {[](void* self) { static_cast<Labfs*>(self)->sweep().then([](int64_t /*unused*/) {}); }, this};
    system.emplace(given.environment(), kernel).publisher.clear();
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
    system->publisher.clear();
    system->lock_queue.stop();
    operation_mutex.unlock();
    claim.release();
  }

  Verdict submit(Request& request, Context& /*context*/) {
    if (request.asks_permission || request.kind == Kind::block) return done(-EOPNOTSUPP);
    serve(request).then([](int64_t /*unused*/) {});
    return hold();
  }

  /// A client has gone, and so may its locks have.
  void forget(std::span<std::byte> /*buffers*/) {
    if (!system->lock_queue.is_empty()) executor->set(timer, executor->now());
  }

  Task<int64_t> serve(Request& request) {
    const Next next{*executor, &request};
    labfs::FollowUp follow_up{.syncs = request.op == Op::sync};
    std::vector<labfs::FetchedBlock> fetched;
    std::optional<labfs::BlockReads> reads;
    int64_t result = 0;
    for (int restarts = request.kind == Kind::file ? 0 : most_restarts; !follow_up.syncs; ++restarts) {
      co_await operation_mutex.lock();
      labfs::Operation operation{*system, *executor, request, fetched};
      system->volume.may_restart = restarts < most_restarts;
      result = co_await operation.run();
      system->volume.may_restart = false;
      const labfs::Child missing = system->volume.missing;
      // If the store is full, remove the orphans that nobody needs any more, and retry.
      const size_t orphans = system->orphans.size();
      if (result == -ENOSPC) co_await labfs::remove_unused_orphans(*system, Next{*executor}, Instant::max());
      const bool retries = result == -ENOSPC && system->orphans.size() < orphans;
      if (result >= 0) follow_up = operation.follow_up;
      if (!follow_up.room.empty()) reads.emplace(*system, next, follow_up);
      plan_sweep();
      const bool has_ended = result != labfs::restarts && !retries && !follow_up.syncs && !reads;
      if (has_ended) executor->release(request, done(result));
      operation_mutex.unlock();
      if (has_ended) co_return 0;
      if (reads) break;
      if (result != labfs::restarts) continue;
      result = co_await fetch(next, missing, fetched);
      if (result == -ENOENT) restarts = most_restarts;
      if (result < 0 && result != -ENOENT) break;
    }
    int64_t error = 0;
    if (reads) error = co_await reads->all_ended();
    if (follow_up.syncs) error = co_await next.sync(Kind::key_value);
    executor->release(request, done(error < 0 ? error : result));
    co_return 0;
  }

  /// Reads what an operation has found missing.
  Task<int64_t> fetch(Next next, labfs::Child missing, std::vector<labfs::FetchedBlock>& fetched) {
    if (fetched.empty() || fetched.back().is_read) co_return co_await system->volume.fetch(next, missing);
    if (fetched.size() > 2) fetched.erase(fetched.begin());
    labfs::FetchedBlock& wanted = fetched.back();
    wanted.value = kv::Buffer{system->volume.block_size};
    const labfs::Key key = labfs::Key::of_block(wanted.node, wanted.block);
    const int64_t size = co_await next.get(key.text(), wanted.value.bytes());
    if (size < 0 && size != -ENOENT) co_return size;
    wanted.value.shorten_to(static_cast<size_t>(std::max<int64_t>(size, 0)));
    wanted.is_read = true;
    co_return 0;
  }

  void plan_sweep() {
    const bool is_needed = system->open_files.has_locked() || !system->orphans.empty();
    // A holder that dies tells nobody. Most locks are held briefly, so a new wait is looked at often at first.
    if (system->lock_queue.take_news() && system->open_files.has_locked()) {
      sweep_pause = first_sweep_pause;
      executor->clear(timer);
    }
    if (timer.place == Timer::unset && is_needed && !system->is_inspected) {
      executor->set(timer, executor->now() + sweep_pause);
      sweep_pause = std::min(sweep_pause + sweep_pause / 2, sweep_interval);
    }
  }

  /// Finds the files whose programs closed them without telling labfs, and frees those files that have no name left.
  Task<int64_t> sweep() {
    co_await operation_mutex.lock();
    system->open_files.sweep(sweep_pause == sweep_interval ? files_in_a_sweep : 1);
    system->lock_queue.grant(system->open_files);
    co_await labfs::remove_unused_orphans(*system, Next{*executor}, executor->now());
    plan_sweep();
    operation_mutex.unlock();
    co_return 0;
  }

  Options options;
  Executor* executor = nullptr;
  labfs::KernelState kernel;
  std::optional<labfs::FileSystem> system;
  Claim claim;
  TaskMutex operation_mutex;
  Timer timer;
  Duration sweep_pause = sweep_interval;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Labfs)
