#include "tools/weir/cache/fill.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>
#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "base/resource_limits.hpp"
#include "guest/shared/machine_clock.hpp"
#include "labmods/local_cache/directory.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

namespace caching = labmods::caching;
using caching::Fetcher;

constexpr size_t most_errors_shown = 10;
/// Beyond this, whoever lists a directory copies its files too, so that memory does not grow with the tree.
constexpr size_t most_pending = 200'000;

class Filler {
 public:
  Filler(const FillOptions& options, const std::vector<std::string>& sources) : options_{options}, sources_{sources} {
    caching::set_limits(usage_, options.folder, cache_clock(), options.size);
    for (const std::string& source : sources) pending_.push_back(source);
    found_count_ = pending_.size();
  }

  Result<int> run() {
    caching::sweep(options_.folder, cache_clock(), usage_);
    std::vector<std::jthread> threads;
    for (uint64_t count = job_count(); count > 0; --count) threads.emplace_back([this] { work(); });
    const bool is_terminal = ::isatty(STDERR_FILENO) != 0;
    std::unique_lock lock{mutex_};
    while (!has_ended_.wait_for(lock, is_terminal ? Duration{100ms} : 10s, [&] { return is_done(); })) {
      std::fprintf(stderr, is_terminal ? "\r%s\033[K" : "%s\n", progress_line().c_str());
    }
    if (is_terminal) std::fputs("\r\033[K", stderr);
    lock.unlock();
    threads.clear();
    return report();
  }

 private:
  struct Tally {
    uint64_t files = 0;
    uint64_t bytes = 0;

    [[nodiscard]] std::string text() const {
      return fmt::format("{} file{}, {}", files, files == 1 ? "" : "s", rounded_bytes(double(bytes)));
    }
  };

  /// No more than the limit on open files allows.
  [[nodiscard]] uint64_t job_count() const {
    constexpr uint64_t descriptors_for_a_job = 10;
    return std::clamp<uint64_t>(static_cast<uint64_t>(::sysconf(_SC_OPEN_MAX)) / descriptors_for_a_job, 1,
                                options_.jobs);
  }
  [[nodiscard]] bool is_done() const { return done_count_ == found_count_; }
  Tally& tally(Fetcher::Outcome outcome) { return tallies_.at(static_cast<size_t>(outcome)); }
  [[nodiscard]] double seconds() const { return std::chrono::duration<double>{cache_clock().now() - began_}.count(); }

  /// The walk goes on beside the copying, so the total grows.
  std::string progress_line() {
    constexpr size_t width = 24;
    const size_t filled = width * done_count_ / found_count_;
    const auto bytes = double(usage_.fetched_bytes);
    return fmt::format("weir: [{}{}] {} of {} names, {}, {}/s", std::string(filled, '#'),
                       std::string(width - filled, '-'), done_count_, found_count_, rounded_bytes(bytes),
                       rounded_bytes(bytes / seconds()));
  }

  void work() {
    for (std::unique_lock lock{mutex_};;) {
      has_work_.wait(lock, [&] { return !pending_.empty() || is_done(); });
      if (pending_.empty()) return;
      const std::string path = std::move(pending_.front());
      pending_.pop_front();
      lock.unlock();
      fill(path);
      lock.lock();
      if (++done_count_ < found_count_) continue;
      has_work_.notify_all();
      has_ended_.notify_all();
    }
  }

  /// A directory goes first, so that there is always work to be found.
  void add(std::string path, bool is_directory) {
    std::unique_lock lock{mutex_};
    ++found_count_;
    if (!is_directory && pending_.size() >= most_pending) {
      lock.unlock();
      fill(path);
      lock.lock();
      ++done_count_;
      return;
    }
    is_directory ? pending_.push_front(std::move(path)) : pending_.push_back(std::move(path));
    has_work_.notify_one();
  }

  void note_error(const std::string& path, int error) {
    const std::scoped_lock lock{mutex_};
    if (++error_count_ > most_errors_shown) return;
    if (::isatty(STDERR_FILENO) != 0) std::fputs("\r\033[K", stderr);
    say(fmt::format("cannot copy {}: {}", in_quotes(path), std::generic_category().message(error)));
  }

  void list(const std::string& directory) {
    std::error_code error;
    for (std::filesystem::directory_iterator each{directory, error}, end; !error && each != end;
         each.increment(error)) {
      std::error_code unknown;
      add(each->path(), !each->is_symlink(unknown) && each->is_directory(unknown));
    }
    if (error) note_error(directory, error.value());
  }

  /// As a model's snapshot does, a tree may keep its files elsewhere on the same file system.
  void follow(const std::string& link, uint64_t device) {
    std::error_code error;
    const std::string target = std::filesystem::canonical(link, error);
    const auto holds_it = [&](const std::string& source) { return is_within(target, source); };
    struct stat status {};
    if (error || std::ranges::any_of(sources_, holds_it) || ::stat(target.c_str(), &status) != 0 ||
        !S_ISREG(status.st_mode) || status.st_dev != device) {
      return;
    }
    if (const std::scoped_lock lock{mutex_}; !followed_.insert(target).second) return;
    add(target, false);
  }

  /// What has been filled must not be evicted by the rest.
  bool claim_room(uint64_t size) {
    const uint64_t room = caching::room_for(size).count + caching::slot_size;
    const std::scoped_lock lock{mutex_};
    const bool fits = claimed_bytes_ + room <= usage_.size_limit.load().count;
    claimed_bytes_ += fits ? room : caching::slot_size;
    return fits;
  }

  void fill(const std::string& path) {
    if (path.size() > caching::longest_path) return note_error(path, ENAMETOOLONG);
    caching::PlainCalls kernel;
    int error = 0;
    const caching::Index index = caching::Index::open(kernel, options_.folder.native(), cache_clock().now(), error);
    if (!index) return usage_.note_problem(error);
    caching::Folder folder{kernel, cache_clock(), options_.folder.native(), index};
    const Request cause{.path = path};
    Fetcher fetcher{kernel, folder, usage_, options_.ttl, cause};
    caching::Found found = fetcher.look_up();
    const caching::Attributes attributes = found.record.attributes;
    if (!found && usage_.problem == 0) note_error(path, fetcher.source_error() != 0 ? fetcher.source_error() : EBUSY);
    if (S_ISDIR(attributes.mode)) list(path);
    if (S_ISLNK(attributes.mode)) follow(path, attributes.device);
    if (!S_ISREG(attributes.mode) && !S_ISDIR(attributes.mode) && !S_ISLNK(attributes.mode)) return;

    if (caching::room_for(attributes.size) > folder.largest_file) return note_error(path, EFBIG);
    folder.index.note_use(*found.entry);
    const bool fits = claim_room(attributes.size);
    Fetcher::Outcome outcome = fits ? fetcher.fetch(found, Fetcher::Urge::demanded) : Fetcher::Outcome::no_room;
    if (!S_ISREG(attributes.mode)) return;
    if (fetcher.source_error() != 0) return note_error(path, fetcher.source_error());
    const std::scoped_lock lock{mutex_};
    ++tally(outcome).files;
    tally(outcome).bytes += attributes.size;
  }

  Result<int> report() {
    using enum Fetcher::Outcome;
    say(fmt::format("copied {} in {:.1f} s{}", tally(copied).text(), seconds(),
                    tally(present).files > 0 ? "; the cache already had " + tally(present).text() : ""));
    const auto mention = [&](Fetcher::Outcome outcome, const std::string& cause) {
      if (tally(outcome).files > 0) say(fmt::format("warning: left out {}: {}", tally(outcome).text(), cause));
    };
    mention(changed_lately, options_.ttl == caching::forever
                                ? "being written"
                                : fmt::format("changed within the last {}, or being written; for data that no longer "
                                              "changes, add --cache-ttl forever",
                                              to_text(options_.ttl)));
    mention(no_room, fmt::format("no room in a cache of {}", rounded_bytes(double(usage_.size_limit.load().count))));
    mention(unfit, "a copy would not behave as the file does");
    if (usage_.problem == 0) mention(failed, "being copied by another process");
    if (error_count_ > most_errors_shown) say(fmt::format("and {} more errors", error_count_ - most_errors_shown));
    if (usage_.problem != 0 && usage_.problem != EUCLEAN) {
      return fail("the cache {} {}", in_quotes(options_.folder.parent_path().native()),
                  caching::problem_text(usage_.problem));
    }
    return error_count_ > 0 ? 1 : 0;
  }

  const FillOptions& options_;
  const std::vector<std::string>& sources_;
  caching::Usage usage_{};
  Instant began_ = cache_clock().now();

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_ended_;
  std::deque<std::string> pending_;
  std::set<std::string> followed_;
  size_t found_count_ = 0;
  size_t done_count_ = 0;
  size_t error_count_ = 0;
  uint64_t claimed_bytes_ = 0;
  /// Of regular files, by Fetcher::Outcome.
  std::array<Tally, 6> tallies_{};
};

}  // namespace

Host& cache_clock() {
  struct OnlyClock final : Host {
    OnlyClock() { MachineClock::calibrate(); }
    Instant now() override { return machine_clock().now(); }
    ChannelId channel_for(ChannelId parent, Per /*per*/, const Caller& /*caller*/) override { return parent; }
    uint32_t lease_generation() override { return 0; }
    void recall_leases() override {}
  };
  static OnlyClock clock;
  return clock;
}

Result<int> fill_cache(const FillOptions& options, const std::vector<std::string>& sources) {
  errno = caching::prepare(options.folder, cache_clock());
  if (errno != 0) return system_failure("cannot make a cache in {}", in_quotes(options.folder.parent_path().native()));
  raise_to_hard_limit(RLIMIT_NOFILE);
  return Filler{options, sources}.run();
}

}  // namespace weir::cli
