// One FUSE call on a backing directory: ask the stack, make the call with the caller's credentials, and reply.
#pragma once

#include "backing_nodes.hpp"
#include "door.hpp"
#include "guest/door/answers.hpp"
#include "impersonation.hpp"

namespace weir::fuse_door::backing {

using Node = fuse_ino_t;

inline constexpr mode_t privileges = S_ISUID | S_ISGID;

class BackingDoor final : public Door {
 public:
  BackingDoor(const MountOptions& options, std::unique_ptr<DoorPort> port, Descriptor backing)
      : Door{options, std::move(port)}, nodes{std::move(backing)} {}
  ~BackingDoor() override { unmount(); }
  using Door::mount;

  void forget(Node node, uint64_t references) {
    if (nodes.forget(node, references)) pages.forget(node);
  }

  BackingNodes nodes;
};

struct OpenFile {
  Descriptor descriptor;
  /// Used to write the pages of a mapping, which the kernel writes back without a caller.
  Credentials opener;
  std::vector<Listed> entries{};
};

inline BackingDoor& door_of(fuse_req_t request) { return static_cast<BackingDoor&>(Door::of(request)); }
inline OpenFile& open_file_of(const fuse_file_info* file) { return *reinterpret_cast<OpenFile*>(file->fh); }
inline int descriptor_of(const fuse_file_info* file) { return open_file_of(file).descriptor.get(); }
inline int64_t or_errno(int64_t result) { return result < 0 ? -errno : result; }

/// One call from the kernel, about a file or a name in a directory. The methods return a result or a negated errno. The
/// callbacks passed to them follow libc: on failure they return a negative number and set errno.
class Exchange {
 public:
  using Call = std::function<int64_t()>;
  using CallOnFile = std::function<int64_t(int file, Impersonation& rights)>;

  Exchange(fuse_req_t request, Node node, const char* name = nullptr)
      : door{door_of(request)},
        context{*fuse_req_ctx(request)},
        caller_info{door.caller_info(context.uid, context.gid, context.pid)},
        request_{request},
        node_{node},
        name_{name} {}

  [[nodiscard]] Credentials credentials() const {
    return {context.uid, context.gid, caller_info.groups, caller_info.capabilities};
  }

  /// Says more of the call, before it is governed. <weir/call.hpp> says what these mean.
  Exchange& with(uint32_t flags, uint64_t argument = 0, uint64_t offset = 0) {
    asking_.flags = flags;
    asking_.argument = argument;
    asking_.offset = offset;
    return *this;
  }
  /// A symlink's text, or the second path of a rename or link.
  void set_target(std::string target) { target_ = std::move(target); }
  /// Lets a module answer the call. `answered` then has the answer.
  void take_answer() {
    room_.resize(files::longest_path + 1);
    asking_.buffers = room_;
  }
  [[nodiscard]] std::string path_of(Node node, const char* name) const {
    const std::string path = door.mount_point + door.nodes.path_of(node);
    return name != nullptr ? path + '/' + name : path;
  }

  /// Makes `call` once the stack grants it. `data` is the data of a write, or of a read that a module inspects.
  int64_t governed(Op op, const Call& call, size_t size = 0, const char* data = nullptr) {
    if (!caller_info.is_allowed && !moves_data(op)) return -EACCES;
    const std::string path = path_of(node_, name_);
    Request request = asking_;
    request.op = op;
    request.size = {size};
    request.path = path;
    request.target = target_;
    request.caller = &caller_info.caller;
    request.data = {reinterpret_cast<std::byte*>(const_cast<char*>(data)), data != nullptr ? size : 0};
    bool is_made = false;
    const auto make = [&] {
      is_made = true;
      return or_errno(call());
    };
    const auto ask_second_path = [&] {
      Request second = request;
      std::swap(second.path, second.target);
      second.flags |= call_flag::is_second_path;
      return door.stack->ask(second, make);
    };
    const int64_t result =
        op == Op::rename || op == Op::link ? door.stack->ask(request, ask_second_path) : door.stack->ask(request, make);
    if (result < 0 || is_made) return result;
    answered = std::span{room_}.first(static_cast<size_t>(result));
    return 0;
  }

  /// Puts a module's answer to a stat into `status`. False if there is none.
  bool has_answered(struct stat& status) const {
    return answered &&
           guest::deliver(*answered, guest::AnswerForm::stat, std::as_writable_bytes(std::span{&status, 1})).result ==
               0;
  }

  /// The kernel needs a real file for the name, whatever attributes a module gives it.
  void look_up_name() {
    take_answer();
    const auto look = [&](int at, Impersonation& /*rights*/) { return look_up(at); };
    int64_t result = with(AT_SYMLINK_NOFOLLOW).as_caller(Op::stat, look);
    if (answered) {
      result = or_errno(call_as_caller(look));
      has_answered(entry_.attr);
    }
    answer_with_entry(result);
  }

  /// `call` gets the node's file, or for a name its directory. That file stays open while the call waits for a limit.
  int64_t as_caller(Op op, const CallOnFile& call) {
    file = door.nodes.file_of(node_);
    const int64_t result = governed(op, [&] { return call_as_caller(call); });
    door.nodes.use(node_, file);
    return result;
  }

  /// Finds the file that the name refers to, or the file `opened`, for `answer_with_entry`.
  int look_up(int directory, int opened = -1) {
    found_ = std::make_shared<Descriptor>(opened >= 0 ? ::open(link_in_proc(opened).c_str(), O_PATH | O_CLOEXEC)
                                                      : ::openat(directory, name_, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    return *found_ ? ::fstat(found_->get(), &entry_.attr) : -1;
  }

  /// `create` is given the directory and the mode, and may return a descriptor of the new file.
  int64_t make(Op op, mode_t mode, const std::function<int(int, mode_t, const Impersonation&)>& create) {
    asking_.argument = mode;
    return as_caller(op, [&](int directory, Impersonation& rights) {
      // A file that the daemon will own must not be set-user-id or set-group-id.
      const mode_t allowed = rights.is_caller() ? mode : mode & ~privileges;
      const int made = rights.set_umask(context.umask) ? create(directory, allowed, rights) : -1;
      if (made < 0 || look_up(directory, op == Op::open ? made : -1) != 0) return -1;
      if (!rights.is_caller()) chown_to_caller(directory);
      return 0;
    });
  }

  [[nodiscard]] bool has_failed(int64_t result) const { return fuse_door::has_failed(request_, result); }
  void answer(int64_t result) const { fuse_door::answer(request_, result); }

  void answer_with_entry(int64_t result) {
    if (has_failed(result)) return;
    entry_.ino = door.nodes.remember(node_, name_, found_, entry_.attr);
    if (!answered) {
      door.pages.examine(entry_.ino, entry_.attr);
      door.pages.adjust(entry_.ino, entry_.attr);
    }
    if (fuse_reply_entry(request_, &entry_) != 0) door.forget(entry_.ino, 1);
  }

  /// If this Exchange has a name, the file has just been created.
  void answer_with_open_file(int64_t result, Descriptor opened, fuse_file_info& info) {
    if (result >= 0) result = or_errno(::fstat(opened.get(), &entry_.attr));
    if (has_failed(result)) return;
    const bool is_new = name_ != nullptr;
    const Node node = entry_.ino = is_new ? door.nodes.remember(node_, name_, found_, entry_.attr) : node_;
    door.nodes.use(node, is_new ? found_ : file, 1);
    ++door.open_count;
    info.fh = reinterpret_cast<uint64_t>(new OpenFile{std::move(opened), credentials()});
    door.pages.open(node, entry_.attr, 0, info);
    if (is_new) door.pages.adjust(node, entry_.attr);
    if ((is_new ? fuse_reply_create(request_, &entry_, &info) : fuse_reply_open(request_, &info)) == 0) return;
    close(door, node, &info);
    if (is_new) door.forget(node, 1);
  }

  static void close(BackingDoor& door, Node node, const fuse_file_info* info) {
    door.pages.close(node);
    delete &open_file_of(info);
    door.nodes.use(node, nullptr, -1);
    --door.open_count;
  }

  BackingDoor& door;
  const fuse_ctx context;
  const CallerInfo& caller_info;
  BackingNodes::File file;
  std::optional<std::span<const std::byte>> answered;

 private:
  int64_t call_as_caller(const CallOnFile& call) {
    Impersonation rights{credentials()};
    if ((errno = rights.error()) != 0) return -1;
    // An NFS server with root squashing may let the caller open a file that the daemon cannot open.
    if (!file) file = door.nodes.file_of(node_);
    return file ? call(file->get(), rights) : -1;
  }

  /// Makes the caller the new file's owner, in a daemon that may chown but cannot change its own user.
  void chown_to_caller(int directory) {
    struct stat status {};
    const bool inherits = ::fstat(directory, &status) == 0 && (status.st_mode & S_ISGID) != 0;
    if (::fchownat(found_->get(), "", context.uid, inherits ? gid_t(-1) : context.gid, AT_EMPTY_PATH) == 0) {
      ::fstat(found_->get(), &entry_.attr);
    }
  }

  fuse_req_t request_;
  Node node_;
  const char* name_;
  Request asking_{};
  std::string target_;
  std::vector<std::byte> room_;
  BackingNodes::File found_;
  fuse_entry_param entry_{};
};

}  // namespace weir::fuse_door::backing
