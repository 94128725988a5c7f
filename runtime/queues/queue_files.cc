#include "runtime/queues/queue_files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <bit>

#include "base/files.hpp"
#include "base/json.hpp"
#include "base/messages.hpp"
#include "base/numbers.hpp"

namespace weir {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prefix = "queue-";

struct OwnerFile : Owner {
  uint32_t version = layout_version;
  std::string stack;
  uint32_t depth = 0;
  uint64_t size = 0;

  static constexpr auto fields = std::tuple{
      field("version", &OwnerFile::version, "Of this file and of the rings"),
      field("stack", &OwnerFile::stack, "The stack's id"),
      field("depth", &OwnerFile::depth, "Slots"),
      field("size", &OwnerFile::size, "Of the segment"),
      field("user", &OwnerFile::user, "As the kernel reported it"),
      field("group", &OwnerFile::group, "As the kernel reported it"),
      field("pid", &OwnerFile::pid, "As the kernel reported it"),
      field("other_groups", &OwnerFile::other_groups, "As the kernel reported them"),
      field("program", &OwnerFile::program, "As the client said"),
      field("resolved_program", &OwnerFile::resolved_program, "As the client said"),
      field("job", &OwnerFile::job, "As the client said"),
      field("account", &OwnerFile::account, "As the client said"),
  };
};

fs::path path_of(const fs::path& directory, uint64_t id, const char* suffix) {
  return directory / (std::string{prefix} + std::to_string(id) + suffix);
}

Result<> write_record(const fs::path& path, const QueueRecord& record) {
  const std::string text = to_json(Codec<OwnerFile>::write(
      {record.owner, layout_version, std::to_string(uint64_t(record.stack)), record.depth, record.size}));
  const Descriptor file{::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)};
  if (file && ::write(file.get(), text.data(), text.size()) == std::ssize(text)) return {};
  return system_failure("cannot write {}", in_quotes(path.string()));
}

Result<QueueRecord> read_record(const fs::path& path, uint64_t id) {
  Warnings none;
  const Value document = WEIR_TRY(read_whole(path, FileOwner::this_user).and_then(parse_json));
  const OwnerFile file = WEIR_TRY(Codec<OwnerFile>::read(document, none));
  if (file.version != layout_version || !std::has_single_bit(file.depth) || file.depth > max_queue_depth ||
      file.size < Rings::buffers_offset(file.depth)) {
    return fail("{} is of another version", in_quotes(path.string()));
  }
  return QueueRecord{id, StackId{number_in(file.stack)}, file.depth, file.size, file};
}

}  // namespace

QueueFiles::QueueFiles(fs::path directory, QueueRecord record, Segment segment, bool is_guarded)
    : directory_{std::move(directory)}, record_{std::move(record)}, segment_{std::move(segment)} {
  if (is_guarded) guard_.emplace(std::span{segment_.data(), record_.size});
}

Result<std::shared_ptr<QueueFiles>> QueueFiles::create(const fs::path& directory, QueueRecord record, bool is_guarded,
                                                       Descriptor& for_client) {
  Segment segment = WEIR_TRY(Segment::create(path_of(directory, record.id, ".rings"), record.size));
  segment.as<QueueHeader>().header = {};
  segment.as<QueueHeader>().depth = record.depth;
  WEIR_TRY(write_record(path_of(directory, record.id, ".owner"), record));
  WEIR_TRY(segment.publish());
  for_client = WEIR_TRY(segment.reopen(true));
  if (::flock(for_client.get(), LOCK_SH | LOCK_NB) != 0) return system_failure("cannot lock a queue's segment");
  return std::make_shared<QueueFiles>(directory, std::move(record), std::move(segment), is_guarded);
}

Result<std::shared_ptr<QueueFiles>> QueueFiles::open(const fs::path& directory, uint64_t id) {
  QueueRecord record = WEIR_TRY(read_record(path_of(directory, id, ".owner"), id));
  Segment segment = WEIR_TRY(Segment::open(path_of(directory, id, ".rings")));
  if (segment.size() != record.size) return fail("the queue's segment has changed its size");
  auto files = std::make_shared<QueueFiles>(directory, std::move(record), std::move(segment), true);
  files->pipe_ = files->open_pipe();
  return files;
}

std::set<uint64_t> QueueFiles::ids_in(const fs::path& directory) {
  std::set<uint64_t> ids;
  for (const std::string& name : names_in(directory)) {
    if (name.starts_with(prefix)) ids.insert(number_in(std::string_view{name}.substr(prefix.size())));
  }
  return ids;
}

bool QueueFiles::exist(const fs::path& directory, uint64_t id) {
  return ::access(path_of(directory, id, ".owner").c_str(), F_OK) == 0 || errno != ENOENT;
}

void QueueFiles::remove(const fs::path& directory, uint64_t id) {
  for (const char* suffix : {".rings", ".rings.new", ".pipe", ".owner"})
    ::unlink(path_of(directory, id, suffix).c_str());
}

bool QueueFiles::has_client() const {
  return !(guard_ && guard_->has_faulted()) && ::flock(segment_.descriptor(), LOCK_EX | LOCK_NB) != 0;
}

/// Opens it for both reading and writing, so that neither end ever sees the other hang up.
Descriptor QueueFiles::open_pipe() const {
  const fs::path path = path_of(directory_, record_.id, ".pipe");
  return Descriptor{::open(path.c_str(), O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC)};
}

Result<Descriptor> QueueFiles::make_pipe() {
  if (!pipe_ && ::mkfifo(path_of(directory_, record_.id, ".pipe").c_str(), 0600) == 0) pipe_ = open_pipe();
  Descriptor end = pipe_ ? open_pipe() : Descriptor{};
  if (!end) return system_failure("cannot make a pipe for the queue");
  return end;
}

}  // namespace weir
