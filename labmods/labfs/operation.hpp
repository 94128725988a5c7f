// One request to the file system. Each function returns a result or a negated errno, and checks before it changes data.
#pragma once

#include <set>
#include <weir/completions.hpp>

#include "lock_queue.hpp"
#include "publisher.hpp"

namespace weir::labfs {

struct FileSystem {
  FileSystem(StackEnvironment& environment, KernelState& its_kernel)
      : kernel{its_kernel}, publisher{environment, volume, kernel}, is_inspected{environment.is_inspected} {
    volume.publisher = &publisher;
  }

  KernelState& kernel;
  Volume volume;
  Publisher publisher;
  OpenFiles open_files{kernel};
  LockQueue lock_queue;
  CompletionTable completions;
  /// Files that have lost their last name while they were in use.
  std::set<uint64_t> orphans;
  /// Orphans that a rename replaced while the kernel held a reference, each with the time until which it is kept.
  std::unordered_map<uint64_t, Instant> lingering;
  bool is_inspected;
};

/// The work that remains after an operation has released the file system's mutex: a sync, or block reads.
struct FollowUp {
  bool syncs = false;
  /// The file from which `room` is to be filled.
  uint64_t node = 0;
  uint64_t offset = 0;
  std::span<std::byte> room{};
  /// The file's version when the read began, or 0; and whether the blocks go into the shared cache.
  uint64_t version = 0;
  bool publishes = false;
};

/// A block that an operation changes in part. It is read without the mutex, and serves while its file is unchanged.
struct FetchedBlock {
  uint64_t node;
  uint64_t version;
  uint64_t block;
  kv::Buffer value{};
  bool is_read = false;
};

inline std::string_view last_name_in(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// The caller of each of these must hold the file system's mutex.

Task<int64_t> remove_if_unused(FileSystem& system, Next next, uint64_t orphan);
Task<int64_t> remove_unused_orphans(FileSystem& system, Next next, Instant now);
/// Completes or undoes the operation that a killed daemon left in progress. Call it before any other operation.
Task<int64_t> resolve_in_doubt(FileSystem& system, Next next);

inline bool may_read(const OpenFile& file) {
  return (file.flags & O_PATH) == 0 && (file.flags & O_ACCMODE) % 2 == O_RDONLY;
}
inline bool may_write(const OpenFile& file) {
  return (file.flags & O_ACCMODE) == O_WRONLY || (file.flags & O_ACCMODE) == O_RDWR;
}

class Operation {
 public:
  Operation(FileSystem& system, Executor& executor, const Request& request, std::vector<FetchedBlock>& fetched)
      : system_{system},
        volume_{system.volume},
        executor_{executor},
        next_{executor, &request},
        request_{request},
        fetched_{fetched} {}

  /// Carries out the request and commits it. The caller must hold the file system's mutex. After `restarts`, it reads
  /// the last of `fetched` if that is not read yet, and else the volume's missing node.
  Task<int64_t> run();

  FollowUp follow_up;

 private:
  /// Whether a symbolic link at the end of a path is followed. `if_slash` is what lstat does.
  enum class Follow : uint8_t { always, if_slash, never };

  /// Where a path leads.
  struct Place {
    /// Null if the path does not end with a name: it is empty, or ends with "." or "..".
    Node* directory = nullptr;
    std::string name{};
    /// Null if there is nothing of that name.
    Node* node = nullptr;
    bool has_slash = false;
    bool has_links = false;
  };

  // operation.cc
  Task<int64_t> dispatch();
  Task<int64_t> walk(files::Start start, std::string_view path, Follow follow, Place& place);
  Task<int64_t> find_existing(Place& place);
  int64_t leave_for(std::string_view path);
  int64_t answer_with(std::span<const std::byte> bytes);
  int64_t arrive_at(const Place& place, uint64_t opened_in);
  [[nodiscard]] files::Status status_of(const Node& node) const { return volume_.status_of(node); }
  [[nodiscard]] bool is_from_kernel() const { return request_.id.queue == 0 && !has_flag(files::flag::from_library); }
  [[nodiscard]] bool has_flag(uint32_t flag) const {
    return request_.kind == Kind::file && (request_.flags & flag) != 0;
  }
  [[nodiscard]] int may_access(const Node& node, uint32_t wanted) const;
  [[nodiscard]] int may_change(const Node& node);
  void touch(Node& node, bool is_modified);
  int64_t now();

  // replay.cc
  std::optional<int64_t> earlier_result();
  Task<int64_t> commit(int64_t result);
  [[nodiscard]] bool is_from_first_release(RequestId id) const;
  [[nodiscard]] bool was_done_to(const Node* node) const;
  [[nodiscard]] uint64_t position_before(const OpenFile& file) const;

  // kernel_calls.cc
  /// `node` is null for a name that is missing, and `directory` 0 if it is not known.
  [[nodiscard]] bool must_go_through_kernel(const Node* node, uint64_t directory) const;
  Task<int64_t> hand_over(OpenFile& file, Node& node);
  /// The file that the caller finds under this name if the name is missing, or 0.
  [[nodiscard]] uint64_t handed_over_as(std::string_view name) const;
  [[nodiscard]] bool is_being_handed_over(const Node& node) const;
  /// Returns whether the caller was handing the node over.
  bool end_hand_over(const Node& node);
  void note_watch(const Node& node);
  /// 0 for a request from any other door.
  [[nodiscard]] uint64_t mount_number() const { return is_from_kernel() ? request_.id.number : 0; }
  void note_changed_data(const Node& node);
  uint64_t count_outside_changes();

  // orphans.cc
  void lose_last_name(Node& node, bool is_replaced);
  Task<int64_t> give_back_references();

  // names.cc
  Task<int64_t> open();
  Task<int64_t> make();
  Task<int64_t> link();
  Task<int64_t> remove();
  Task<int64_t> rename();
  Task<int64_t> check_rename(const Place& from, const Place& to);
  Task<int64_t> contains(const Node& directory, Node* inner);
  Task<int64_t> read_directory();
  Task<int64_t> read_link();
  Task<int64_t> answer_with_path(Place place, const OpenFile* opened);
  Task<int64_t> take_over();
  int64_t check_open(const Node& node, uint32_t flags);
  [[nodiscard]] int may_create(const Place& place, bool is_directory) const;
  [[nodiscard]] int may_remove(const Place& place) const;
  Node& create(const Place& place, uint32_t mode);
  void attach(Node& directory, std::string_view name, Node& node);
  void detach(const Place& place);
  void unlink(const Place& place, bool is_replaced = false);

  // attributes.cc
  Task<int64_t> examine();
  Task<int64_t> set_attributes();
  Task<int64_t> extended_attribute();
  Task<int64_t> list_attributes(const Node& node);
  Task<int64_t> report_space();

  // data.cc
  Task<int64_t> transfer();
  Task<int64_t> resize();
  Task<int64_t> write(Node& node, uint64_t offset, std::span<const std::byte> data);
  Task<int64_t> truncate(Node& node, uint64_t size);
  Task<int64_t> read_to_change(const Node& node, uint64_t block, std::span<std::byte> room);
  Task<int64_t> count_blocks(const Node& node, uint64_t first, uint64_t end);
  int64_t plan_read(const Node& node, uint64_t offset);

  // handles.cc
  Task<int64_t> use_open_file();
  Task<int64_t> close(OpenFile& file);
  Task<int64_t> find_extent(const Node& node);
  int64_t seek(OpenFile& file, const Node& node);
  int64_t lock(const OpenFile& file, const Node& node);

  // objects.cc
  Task<int64_t> serve_as_store();
  Task<int64_t> put_object(std::string_view key, std::span<const std::byte> value);
  Task<int64_t> erase_object(std::string_view key);
  Task<int64_t> list_objects(Node& directory, const std::string& path, size_t& filled);

  FileSystem& system_;
  Volume& volume_;
  Executor& executor_;
  Next next_;
  const Request& request_;
  std::vector<FetchedBlock>& fetched_;
  /// A copy, so that the client cannot change it.
  files::Call call_;
  std::span<std::byte> payload_;
  bool answers_whole_call_ = false;
  int64_t now_ = 0;
  /// Effects that apply once the batch commits: the file to open, the file position to move, and the new orphans.
  const Node* opened_ = nullptr;
  uint64_t opened_in_ = 0;
  uint64_t opened_at_ = 0;
  OpenFile* moved_ = nullptr;
  uint64_t moved_to_ = 0;
  std::vector<uint64_t> orphaned_;
};

}  // namespace weir::labfs
