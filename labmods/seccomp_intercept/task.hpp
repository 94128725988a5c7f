// One thread of a supervised program, as /proc shows it.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "attachment.hpp"
#include "guest/door/queues.hpp"

namespace weir::supervisor {

using guest::ScopedDescriptor;

/// What one descriptor refers to at this moment.
struct OpenFile {
  /// Empty for what has no place in the file system.
  std::string_view path;
  struct stat status;
  /// It is a cache's copy of `path`.
  bool is_copy = false;

  [[nodiscard]] bool is_regular() const { return S_ISREG(status.st_mode); }
  [[nodiscard]] bool holds_data() const { return !path.empty() && (is_regular() || S_ISBLK(status.st_mode)); }
};

struct FilePosition {
  int64_t offset = 0;
  int flags = O_RDWR;
  uint64_t mount = 0;
  ino_t inode = 0;
};

/// What a call had paid when it yielded to a signal, for when the kernel restarts it.
struct Credit {
  uint64_t call = 0;
  /// Which of the call's requests it had come to.
  uint64_t item = 0;
  Bytes paid{};
  /// How often in a row it has yielded without paying anything.
  unsigned idle_restarts = 0;
  /// Of its first try.
  Instant began_at{};
};

/// A thread's signals at this moment. Each mask has bit N - 1 for signal N.
struct SignalState {
  /// Those that are not blocked.
  uint64_t pending = 0;
  /// Of SIGINT, SIGTERM and SIGQUIT, those that have a handler.
  uint64_t handled_stops = 0;
  /// Of the same three, those that are not ignored.
  uint64_t unignored_stops = 0;
  /// Those that would have no effect.
  uint64_t ignored = 0;
  /// How often the thread has slept or stopped.
  uint64_t sleeps = 0;
  /// A signal, or a stop of its process, has woken the thread from its wait for the supervisor, and is now held up by
  /// that wait.
  bool is_held_up = false;
  bool has_other_threads = false;
};

/// A queue to a queued stack; unmapping it closes it.
struct TaskQueue : RingClient {
  TaskQueue() = default;
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;
  ~TaskQueue() { guest::unmap_queue(*this); }

  /// From an ask until its report.
  bool is_lent = false;
  Instant given_up_until{};
  /// Since when the daemon has given no queue. It is kept here, so that a call restarted by a signal does not wait
  /// anew.
  std::optional<Instant> refused_since;
};

/// Whether two descriptors share one position.
bool is_same_open_file(pid_t thread, int descriptor, pid_t other_thread, int other_descriptor);

class Task {
 public:
  explicit Task(pid_t thread);

  /// Before each call. It reads again what may have changed, but no more often than every few milliseconds.
  void refresh(Instant now);
  /// Instead of `refresh`, for a look at its files and memory alone.
  void inspect_quietly();
  /// The next call may be another program's.
  void expect_exec() { expects_exec_ = true; }

  [[nodiscard]] pid_t thread() const { return thread_; }
  [[nodiscard]] const Caller& caller() const { return caller_; }
  [[nodiscard]] Attachment& attachment() const { return *attachment_; }
  [[nodiscard]] bool any(bool guest::Link::*option) const { return attachment_->runtimes.any(option); }
  /// Its WEIR_TIMEOUT.
  [[nodiscard]] Duration timeout() const { return timeout_; }
  [[nodiscard]] bool has_no_new_privs() const { return has_no_new_privs_; }
  /// Its WEIR_DIRECTORY.
  [[nodiscard]] std::string_view directory_variable() const { return directory_variable_; }

  // Of a file in its directory in /proc. Empty on failure.
  [[nodiscard]] std::string contents(const char* name) const;
  [[nodiscard]] std::string link(const std::string& name) const;

  /// Nothing if it is not open. The path lasts until the next `refresh`, or the next look at this descriptor.
  std::optional<OpenFile> file(int descriptor, guest::Freshness freshness = guest::Freshness::cached);
  FilePosition position(int descriptor);
  /// Both, in one system call where it can, but the file's size may be a few milliseconds old. Nothing unless it holds
  /// data.
  std::optional<std::pair<OpenFile, FilePosition>> data_file(int descriptor);
  /// Where a descriptor of any kind, or AT_FDCWD, really is. Empty if it has no place in the file system.
  [[nodiscard]] std::string real_path(int descriptor) const;
  /// Then `real_path` gives only an ancestor's.
  [[nodiscard]] bool has_too_long_a_path(int descriptor) const;
  /// Before a call of any thread's that may give a descriptor, an inode or a name another meaning, or shrink a file.
  static void invalidate_known_files();
  /// A path that leads the supervisor to the file that the thread means by `name`.
  [[nodiscard]] std::string route_to(int directory, std::string_view name) const;
  /// The absolute path, with the links among its directories resolved; empty if there is none.
  [[nodiscard]] std::string resolve(int directory, std::string_view name) const;
  [[nodiscard]] bool are_duplicates(int descriptor, int other) const {
    return is_same_open_file(thread_, descriptor, thread_, other);
  }
  /// The supervisor's own copy of a descriptor, which shares its position.
  [[nodiscard]] ScopedDescriptor borrow(int descriptor) const;

  bool read(uint64_t address, void* into, size_t size);
  [[nodiscard]] bool write(uint64_t address, const void* from, size_t size) const;
  template <class T>
  std::optional<T> read(uint64_t address) {
    T value{};
    return read(address, &value, sizeof value) ? std::optional{value} : std::nullopt;
  }
  std::optional<std::string> read_text(uint64_t address);
  /// The bytes in so many iovecs.
  uint64_t vector_size(uint64_t address, uint64_t count);

  [[nodiscard]] SignalState signals() const;

  /// Writes a line to the thread's own standard error.
  void say(std::string_view message) const;
  /// Names `program` in a warning and in the statistics. False if `--strict` forbids it.
  [[nodiscard]] bool tolerate(std::string_view program, std::string_view obstacle) const;
  /// The same for this program, once, when it is too late to refuse it.
  void report_problem(std::string_view obstacle);

  /// Held while one of its calls is served.
  std::timed_mutex mutex;
  Credit credit;
  /// Identifies a call that was served in full after a signal had taken the thread away; 0 if there is none.
  uint64_t unanswered = 0;
  bool is_guarded = false;
  Observation::Hint thread_hint{};
  /// A call that holds its grants needs a queue for each of its sides.
  std::multimap<StackId, TaskQueue> queues;
  /// The descriptors of rings, by the index under which the thread has registered them.
  std::map<uint32_t, int> registered_rings;

 private:
  struct KnownFile {
    bool is_copy = false;
    struct stat status {};
    uint64_t epoch = 0;
    std::string path;
    ScopedDescriptor information{-EBADF};
    /// 0 until its position has been read.
    uint64_t mount = 0;
  };

  /// Returns the bytes that moved, or a negated errno.
  long access_memory(Op op, uint64_t address, void* ours, size_t size) const;
  [[nodiscard]] bool has_stopped_thread() const;
  bool read_credentials();
  void read_program();

  pid_t thread_;
  ScopedDescriptor directory_{-EBADF};
  ScopedDescriptor descriptors_{-EBADF};
  std::atomic<bool> expects_exec_ = true;
  bool has_reported_ = false;
  bool has_no_new_privs_ = false;
  Instant refreshed_at_{};
  Duration timeout_ = default_timeout;
  std::map<int, KnownFile> files_;
  /// Since `files_` was cleared.
  unsigned opened_information_ = 0;
  std::shared_ptr<Attachment> attachment_;
  Caller caller_;
  std::vector<uint32_t> other_groups_;
  std::string name_, program_, resolved_program_, job_, account_, context_, directory_variable_;
};

/// Empty if `name` is no symbolic link.
std::string link_target(int directory, const std::string& name);
inline std::string link_in_proc(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

/// A stop request is a SIGINT, SIGTERM or SIGQUIT that a handler takes. Calls that began before it go ahead at once.
void note_stop_request(pid_t process);
bool has_stop_request_since(pid_t process, Instant time);

}  // namespace weir::supervisor
