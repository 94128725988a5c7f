#include "tools/weir/run/image_holder.hpp"

#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/descriptor.hpp"
#include "base/fields.hpp"
#include "base/files.hpp"
#include "base/messages.hpp"
#include "base/numbers.hpp"
#include "guest/attach/fixed_text.hpp"

namespace weir::cli {
namespace {

/// From lines such as `1: FLOCK  ADVISORY  WRITE 123 fe:00:456 0 EOF`. On Btrfs and overlayfs the device there is not
/// the one that `stat` gives, so another device's file counts if there is no better match.
uint32_t locker_of(const struct stat& file) {
  const std::string inode = fmt::format(":{}", file.st_ino);
  const std::string exact = fmt::format("{:02x}:{:02x}{}", major(file.st_dev), minor(file.st_dev), inode);
  const std::string table = read_whole("/proc/locks").value_or("");
  uint32_t found = 0;
  for (std::string_view lines = table; !lines.empty();) {
    std::vector<std::string_view> words;
    for (std::string_view line = guest::take_until(lines, "\n"); !line.empty();) {
      if (const std::string_view word = guest::take_until(line, " "); !word.empty()) words.push_back(word);
    }
    if (words.size() < 6 || words[1] != "FLOCK" || !words[5].ends_with(inode)) continue;
    found = number_in<uint32_t>(words[4]);
    if (words[5] == exact) break;
  }
  return found;
}

/// A runtime keeps the lock file of its directory open.
std::vector<std::filesystem::path> runtimes_in(const std::filesystem::path& process) {
  std::vector<std::filesystem::path> directories;
  for (const std::string& number : names_in(process / "fd")) {
    std::error_code unknown;
    const std::filesystem::path file = std::filesystem::read_symlink(process / "fd" / number, unknown);
    if (file.filename() == "weir.lock") directories.push_back(file.parent_path());
  }
  return directories;
}

}  // namespace

std::vector<std::string> images_of(const Value& document) {
  std::vector<std::string> images;
  for (const Value& module : items_at(document, "modules")) {
    if (const std::string& device = text_at(module, "device"); device.starts_with('/')) images.push_back(device);
  }
  return images;
}

std::string ImageHolder::text() const {
  if (pid == 0) return "a process that cannot be seen from here";
  const bool is_others = user && *user != ::geteuid();
  return fmt::format("process {} ({}){}", pid, in_quotes(program), is_others ? fmt::format(" of user {}", *user) : "");
}

std::optional<ImageHolder> find_image_holder(const std::string& image) {
  struct stat status {};
  // Opening any other kind of file may have an effect.
  if (::stat(image.c_str(), &status) != 0 || !(S_ISREG(status.st_mode) || S_ISBLK(status.st_mode))) return {};
  const Descriptor file{::open(image.c_str(), O_RDONLY | O_CLOEXEC)};
  if (!file || ::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return {};
  // NFS refuses an exclusive lock on a file that is open only for reading.
  const bool is_locked = errno == EWOULDBLOCK;
  ImageHolder holder{.only_reads = ::flock(file.get(), LOCK_SH | LOCK_NB) == 0};
  if (holder.only_reads ? !is_locked : errno != EWOULDBLOCK) return {};
  ::flock(file.get(), LOCK_UN);

  const uint32_t pid = locker_of(status);
  const std::filesystem::path process = "/proc/" + std::to_string(pid);
  const std::string facts = read_whole(process / "status").value_or("");
  if (facts.empty() || guest::proc_field(facts, "State:").starts_with('Z')) return holder;
  std::string_view users = guest::proc_field(facts, "Uid:");
  guest::take_until(users, "\t");
  holder.pid = pid;
  holder.user = number_in<uint32_t>(guest::take_until(users, "\t"));
  holder.program = guest::proc_field(facts, "Name:");
  holder.runtimes = runtimes_in(process);
  return holder;
}

}  // namespace weir::cli
