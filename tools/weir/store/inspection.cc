#include "tools/weir/store/inspection.hpp"

#include <sys/xattr.h>
#include <unistd.h>

#include <weir/key_value.hpp>
#include <weir/posix_files.hpp>

#include "base/descriptor.hpp"
#include "base/messages.hpp"
#include "runtime/mount/live_stack.hpp"
#include "runtime/mount/runtime.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

void note_recovery(Findings& findings, uint64_t repaired_bits, uint64_t lost_stretches) {
  if (repaired_bits > 0) {
    findings.problems.push_back(
        fmt::format("flipped bits in the store's own records, which the next mount puts right: {}", repaired_bits));
  }
  if (lost_stretches > 0) {
    findings.problems.push_back(fmt::format(
        "parts of the log that cannot be read, so that what they changed is missing or older: {}", lost_stretches));
  }
}

std::string problem(const std::string& name, int64_t error) {
  return fmt::format("{}: {}", in_quotes(name), kv::describe_error(static_cast<int>(-error)));
}

kv::Usage usage_of(const Inspection& inspection) {
  kv::Usage usage;
  std::ignore =
      inspection.call({.kind = Kind::key_value, .op = Op::statfs}, std::as_writable_bytes(std::span{&usage, 1}));
  return usage;
}

/// `visit` is given each key, with its value or a negated errno.
Result<> read_each_key(const Inspection& inspection,
                       const std::function<Result<>(const std::string&, int64_t, std::string_view)>& visit) {
  const kv::Buffer keys{(64_KiB).count};
  const kv::Buffer value{kv::largest_value};
  for (std::string after;;) {
    const int64_t size = inspection.call({.kind = Kind::key_value, .op = Op::readdir, .target = after}, keys.bytes());
    if (size < 0) return fail("cannot list the keys: {}", problem(after, size));
    if (size == 0) return {};
    std::span<const std::byte> page = keys.bytes().first(static_cast<size_t>(size));
    for (std::string_view key = kv::take_key(page); !key.empty(); key = kv::take_key(page)) {
      after = key;
      const int64_t read = inspection.call({.kind = Kind::key_value, .path = key}, value.bytes());
      WEIR_TRY(visit(after, std::min<int64_t>(read, 0),
                     {reinterpret_cast<const char*>(value.data()), static_cast<size_t>(std::max<int64_t>(read, 0))}));
    }
  }
}

/// Visits each file by its number, so that no path is too long.
class TreeWalk {
 public:
  explicit TreeWalk(const Inspection& inspection) : inspection_{inspection} {}

  Result<Findings> run() {
    files::Space space{};
    files::Call details;
    if (const int64_t error = call(Op::statfs, details, {}, files::flag::count_files); error < 0)
      return fail(problem("/", error));
    std::memcpy(&space, payload().data(), sizeof space);
    used_ = space.used;
    note_recovery(findings_, space.repaired_bits, space.lost_stretches);
    WEIR_TRY(walk("", files::root));
    for (const auto& [node, file] : seen_) {
      if (file.status.is_damaged != 0 || S_ISDIR(file.status.mode) || file.names == file.status.links) continue;
      findings_.problems.push_back(
          fmt::format("{} counts {} links, and has {}", in_quotes(file.path), file.status.links, file.names));
    }
    if (space.files > seen_.size() + space.orphans) {
      findings_.problems.push_back(
          fmt::format("files that no directory leads to: {}", space.files - seen_.size() - space.orphans));
      if (exports()) WEIR_TRY(save_lost_files());
    }
    // Directories come last, since making their files changes their times, and their modes may forbid making files.
    for (; !directories_.empty(); directories_.pop_back()) export_attributes(seen_.at(directories_.back()));
    return findings_;
  }

 private:
  struct Seen {
    std::string path;
    files::Status status;
    uint32_t names = 1;
  };

  [[nodiscard]] std::span<std::byte> payload() const { return room_.bytes().subspan(sizeof(files::Call)); }
  [[nodiscard]] std::string text(int64_t size) const {
    return {reinterpret_cast<const char*>(payload().data()), static_cast<size_t>(size)};
  }
  [[nodiscard]] bool exports() const { return !inspection_.export_to.empty(); }
  [[nodiscard]] std::string exported(const std::string& path) const { return inspection_.export_to + path; }

  int64_t call(Op op, files::Call& details, std::string_view target = {}, uint32_t flags = 0) {
    std::memcpy(room_.data(), &details, sizeof details);
    const int64_t result = inspection_.call({.op = op, .target = target, .flags = flags}, room_.bytes());
    std::memcpy(&details, room_.data(), sizeof details);
    return result;
  }

  /// If `result` is an error, notes the problem and returns false.
  bool note_result(const std::string& path, int64_t result) {
    if (result < 0) findings_.problems.push_back(problem(path.empty() ? "/" : path, result));
    return result >= 0;
  }

  Result<> check_exported(const std::string& path, int result) const {
    return result >= 0 ? Result<>{} : system_failure("cannot write {}", in_quotes(exported(path)));
  }

  /// A file that cannot be saved is noted, and the walk goes on.
  Result<> walk(const std::string& top, uint64_t top_node) {
    for (pending_.emplace_back(top, top_node); !pending_.empty();) {
      const auto [path, node] = std::move(pending_.back());
      pending_.pop_back();
      if (const Result<> visited = visit(path, node); !visited) {
        if (path.empty()) return visited;
        findings_.problems.push_back(visited.error().message);
      }
      inspection_.progress(findings_, used_);
    }
    return {};
  }

  Result<> save_lost_files() {
    std::vector<uint64_t> nodes;
    for (size_t count = 1; count > 0;) {
      files::Call details{.first = std::ssize(nodes)};
      const int64_t size = call(Op::statfs, details, {}, files::flag::count_files);
      if (size < 0) return fail(problem("/", size));
      count = (static_cast<size_t>(size) - sizeof(files::Space)) / sizeof(uint64_t);
      nodes.resize(nodes.size() + count);
      std::memcpy(nodes.data() + nodes.size() - count, &payload()[sizeof(files::Space)], count * sizeof(uint64_t));
    }
    const std::string place = "/lost+found";
    WEIR_TRY(check_exported(place, ::mkdir(exported(place).c_str(), 0700) != 0 && errno != EEXIST ? -1 : 0));
    // Directories first, so that their files keep their names.
    for (const bool wants_directory : {true, false}) {
      for (const uint64_t node : nodes) {
        files::Call details{.start = {node}};
        if (seen_.contains(node) || call(Op::stat, details) < 0 || S_ISDIR(details.status.mode) != wants_directory)
          continue;
        WEIR_TRY(walk(place + '/' + std::to_string(node), node));
      }
    }
    return {};
  }

  Result<> visit(const std::string& path, uint64_t node) {
    if (const auto earlier = seen_.find(node); earlier != seen_.end()) {
      ++earlier->second.names;
      if (S_ISDIR(earlier->second.status.mode) && !path.starts_with("/lost+found/"))
        findings_.problems.push_back(fmt::format("{} is a directory with two names", in_quotes(path)));
      if (exports()) std::ignore = ::link(exported(earlier->second.path).c_str(), exported(path).c_str());
      return {};
    }
    files::Call details{.start = {node}};
    const int64_t found = call(Op::stat, details);
    const Seen& file = seen_[node] = {path, details.status};
    ++findings_.items;
    if (!note_result(path, found)) return {};
    if (file.status.is_damaged != 0) note_result(path, -EBADMSG);

    if (S_ISDIR(file.status.mode) || (S_ISREG(file.status.mode) && file.status.is_damaged == 0)) {
      const int64_t handle = call(Op::open, details);
      if (!note_result(path, handle)) return {};
      details.start.handle = static_cast<uint64_t>(handle);
      WEIR_TRY(S_ISDIR(file.status.mode) ? read_directory(file, details) : read_data(file, details.start.handle));
      call(Op::close, details);
    } else if (S_ISLNK(file.status.mode) && file.status.is_damaged == 0) {
      const int64_t size = call(Op::readlink, details);
      if (note_result(path, size) && exports())
        WEIR_TRY(check_exported(path, ::symlink(text(size).c_str(), exported(path).c_str())));
    } else if (S_ISFIFO(file.status.mode) && exports()) {
      WEIR_TRY(check_exported(path, ::mkfifo(exported(path).c_str(), 0600)));
    }
    read_extended_attributes(file);
    if (!S_ISDIR(file.status.mode)) export_attributes(file);
    return {};
  }

  Result<> read_directory(const Seen& directory, files::Call& details) {
    if (exports()) WEIR_TRY(check_exported(directory.path, ::mkdir(exported(directory.path).c_str(), 0700)));
    directories_.push_back(directory.status.node);
    for (std::string after = "..";;) {
      const int64_t size = call(Op::readdir, details, after);
      if (!note_result(directory.path, size) || size == 0) return {};
      std::span<const std::byte> page = payload().first(static_cast<size_t>(size));
      files::DirectoryEntry entry{};
      for (std::string_view name = files::take_entry(page, entry); !name.empty();
           name = files::take_entry(page, entry)) {
        after = name;
        const bool is_name =
            name != "." && name != ".." && name.find_first_of(std::string_view{"/\0", 2}) == std::string_view::npos;
        if (is_name) pending_.emplace_back(directory.path + '/' + after, uint64_t{entry.node});
      }
    }
  }

  /// A block that cannot be read is left as a hole, and so is one of zeroes.
  Result<> read_data(const Seen& file, uint64_t handle) {
    const Descriptor copy{exports() ? ::open(exported(file.path).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)
                                    : -1};
    if (exports())
      WEIR_TRY(check_exported(file.path, copy ? ::ftruncate(copy.get(), static_cast<off_t>(file.status.size)) : -1));
    int64_t error = 0;
    uint64_t single_blocks_until = 0;
    for (uint64_t offset = 0; offset < file.status.size;) {
      const bool reads_single_blocks = offset < single_blocks_until;
      if (!reads_single_blocks) {
        files::Call seeking{.start = {.handle = handle},
                            .first = static_cast<int64_t>(offset),
                            .option = uint32_t(files::Seeking::data)};
        const int64_t next_data = call(Op::seek, seeking);
        if (next_data < 0) break;
        offset = static_cast<uint64_t>(next_data);
      }
      const std::span room = payload().first(reads_single_blocks ? file.status.block_size : payload().size());
      const int64_t size = inspection_.call({.op = Op::read, .offset = offset, .argument = handle}, room);
      if (size < 0 && !reads_single_blocks) {
        single_blocks_until = offset + room.size();
        continue;
      }
      if (size < 0) error = size;
      if (size > 0 && copy && ::pwrite(copy.get(), room.data(), size, static_cast<off_t>(offset)) != size)
        return check_exported(file.path, -1);
      findings_.bytes += static_cast<uint64_t>(std::max<int64_t>(size, 0));
      offset += room.size();
      inspection_.progress(findings_, used_);
    }
    note_result(file.path, error);
    return {};
  }

  void read_extended_attributes(const Seen& file) {
    files::Call details{
        .start = {file.status.node}, .first = files::largest_attribute, .option = uint32_t(files::Attribute::list)};
    const int64_t size = call(Op::xattr, details);
    const std::string names = note_result(file.path, size) ? text(size) : "";
    details.option = uint32_t(files::Attribute::get);
    for (const char* name = names.c_str(); name < names.c_str() + names.size(); name += std::strlen(name) + 1) {
      const int64_t value_size = call(Op::xattr, details, name);
      if (note_result(file.path, value_size) && exports()) {
        ::lsetxattr(exported(file.path).c_str(), name, payload().data(), static_cast<size_t>(value_size), 0);
      }
    }
  }

  /// Sets the owner, mode and times, as far as this user may.
  void export_attributes(const Seen& file) const {
    if (!exports() || file.status.is_damaged != 0) return;
    const std::string path = exported(file.path);
    const bool is_owned = ::lchown(path.c_str(), file.status.user, file.status.group) == 0;
    if (!S_ISLNK(file.status.mode)) ::chmod(path.c_str(), file.status.mode & (is_owned ? ALLPERMS : ACCESSPERMS));
    const std::array times{files::to_timespec(file.status.accessed), files::to_timespec(file.status.modified)};
    ::utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
  }

  const Inspection& inspection_;
  kv::Buffer room_{sizeof(files::Call) + (1_MiB).count};
  Findings findings_;
  uint64_t used_ = 0;
  std::vector<std::pair<std::string, uint64_t>> pending_;
  std::map<uint64_t, Seen> seen_;
  std::vector<uint64_t> directories_;
};

}  // namespace

int64_t Inspection::call(Request request, std::span<std::byte> data) const {
  static constexpr Caller root{.program = "weir"};
  request.caller = &root;
  request.data = data;
  request.size = {data.size()};
  return stack.call(request);
}

Result<Findings> inspect_files(const Inspection& inspection) { return TreeWalk{inspection}.run(); }

Result<Findings> inspect_keys(const Inspection& inspection) {
  const std::string& name = inspection.export_to;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file{name.empty() ? nullptr : std::fopen(name.c_str(), "wxe"),
                                                             std::fclose};
  if (!name.empty() && !file) return system_failure("cannot create {}", in_quotes(name));
  std::optional<ArchiveWriter> archive;
  if (file) archive.emplace(file.get(), name);

  Findings findings;
  const kv::Usage usage = usage_of(inspection);
  note_recovery(findings, usage.repaired_bits, usage.lost_stretches);
  const auto check = [&](const std::string& key, int64_t error, std::string_view value) -> Result<> {
    ++findings.items;
    if (error < 0) findings.problems.push_back(problem(key, error));
    if (error == 0 && archive) WEIR_TRY(archive->add(key, value));
    findings.bytes += value.size();
    inspection.progress(findings, usage.used);
    return {};
  };
  WEIR_TRY(read_each_key(inspection, check));
  if (archive) WEIR_TRY(archive->finish());
  return findings;
}

Result<> export_keys(LocalPort& stack, ArchiveWriter& archive) {
  const std::string advice = "; `weir fsck --export` saves what can be read";
  const Inspection inspection{stack, "", {}};
  if (usage_of(inspection).lost_stretches > 0) return fail("the store is damaged{}", advice);
  return read_each_key(inspection, [&](const std::string& key, int64_t error, std::string_view value) -> Result<> {
    return error < 0 ? fail("cannot get {}{}", problem(key, error), advice) : archive.add(key, value);
  });
}

Result<> read_unmounted(Plan plan, const std::function<Result<>(LocalPort& stack)>& read) {
  const PrivateDirectory directory{"weir-fsck-"};
  if (directory.path.empty())
    return system_failure("cannot make {}", in_quotes((private_directories_parent() / "weir-fsck-XXXXXX").native()));
  const std::string name = plan.mount.text();
  const auto runtime =
      WEIR_TRY(Runtime::create(directory.path, Runtime::Scope::inspection, {.guards_segments = false}));
  WEIR_TRY(runtime->mount(std::move(plan)));
  const MountedStack& stack = WEIR_TRY(runtime->stack({.is_admin = true}, name))->mounted();
  for (const std::string& note : stack.take_notes()) say(note);
  return read(*stack.enter());
}

}  // namespace weir::cli
