#include "runtime/mount/known_images.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <mntent.h>

#include <algorithm>
#include <climits>
#include <weir/hash.hpp>
#include <weir/text.hpp>

#include "base/descriptor.hpp"
#include "base/fields.hpp"
#include "base/files.hpp"
#include "base/json.hpp"

namespace weir {
namespace {

namespace fs = std::filesystem;

constexpr const char* record_version = "1";
constexpr const char* mounted_table = "/proc/self/mounts";

fs::path path_in(const char* variable) {
  const char* value = ::secure_getenv(variable);
  return value != nullptr && *value == '/' ? value : "";
}

/// Empty if this user has none.
fs::path state_directory() {
  if (const fs::path service = path_in("STATE_DIRECTORY"); service.filename() == "weir") return service / "images";
  if (const fs::path state = path_in("XDG_STATE_HOME"); !state.empty()) return state / "weir/images";
  const fs::path home = path_in("HOME");
  return home.empty() ? home : home / ".local/state/weir/images";
}

fs::path record_in(const fs::path& directory, const std::string& key) {
  return directory.empty() ? directory : directory / std::to_string(mix(0, key));
}

std::vector<std::string> mount_points_in(const char* table) {
  std::vector<std::string> points;
  const std::unique_ptr<FILE, int (*)(FILE*)> file{::setmntent(table, "re"), ::endmntent};
  mntent entry{};
  for (std::array<char, size_t{4} * PATH_MAX> room;
       file && ::getmntent_r(file.get(), &entry, room.data(), room.size());) {
    std::string point = entry.mnt_dir;
    while (point.size() > 1 && point.ends_with('/')) point.pop_back();
    points.push_back(std::move(point));
  }
  return points;
}

/// The longest of the table's mount points that `image` lies under.
std::string mount_point_of(const std::string& image, const char* table) {
  std::error_code error;
  const std::string resolved = fs::weakly_canonical(image, error);
  std::string longest = "/";
  for (const std::string& point : mount_points_in(table)) {
    if (point.size() > longest.size() && (error ? image : resolved).starts_with(point + '/')) longest = point;
  }
  return longest;
}

/// Without /proc, nothing is known to be missing.
bool is_unmounted(const std::string& point) {
  const std::vector<std::string> mounted = mount_points_in(mounted_table);
  return point != "/" && !mounted.empty() && std::ranges::count(mounted, point) == 0;
}

/// Beside the file, so that they go when the folder does. A service keeps its state out of /etc.
std::vector<fs::path> records_for(const fs::path& stack_file, const std::string& key) {
  if (stack_file.empty()) return {};
  std::vector<fs::path> records{record_in(stack_file.parent_path() / ".images", key),
                                record_in(state_directory(), stack_file.parent_path().native() + '\n' + key)};
  if (path_in("STATE_DIRECTORY").filename() == "weir") std::ranges::reverse(records);
  return records;
}

bool write_record(const fs::path& record, Value fields) {
  if (record.empty()) return false;
  fields.add("version", record_version);
  const std::string text = to_json(fields) + '\n';
  if (read_whole(record).value_or("") == text) return true;
  std::error_code ignored;
  fs::create_directories(record.parent_path(), ignored);
  if (!replace_whole(record, text)) return false;
  for (const fs::path& path : {record, record.parent_path()}) {
    if (const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)}) ::fsync(file.get());
  }
  return true;
}

}  // namespace

void KnownImages::has_started() {
  const std::lock_guard lock{mutex_};
  expects_all_ = false;
  stack_file_.clear();
}

Result<> KnownImages::check(const std::string& image, bool is_missing) {
  const std::lock_guard lock{mutex_};
  // Whoever names an image that is there means that one. Only a start that nobody attends may come too early.
  if (!is_missing && !expects_all_ && stack_file_.empty()) return {};
  const std::string name = fmt::format("the image {}", in_quotes(image));
  const std::string missing = fmt::format("{} is missing", name);
  const fs::path record = record_in(state_directory(), image);
  const Value known = read_whole(record).and_then(parse_json).value_or(Value{});
  if (const std::string& point = field_of(known, "mount_point").text; !point.empty() && is_unmounted(point)) {
    return fail(fmt::format("{}, and its file system {} is not mounted; to {} instead, remove {}",
                            is_missing ? missing : fmt::format("{} is not the one that was last used", name),
                            in_quotes(point), is_missing ? "have a new, empty image there" : "use it",
                            in_quotes(record.native())));
  }
  if (!is_missing) return {};
  if (const std::string point = mount_point_of(image, "/etc/fstab"); is_unmounted(point)) {
    return fail(fmt::format("{}, and {}, which /etc/fstab names, is not mounted", missing, in_quotes(point)));
  }
  const auto exists = [](const fs::path& path) { return ::access(path.c_str(), F_OK) == 0; };
  if (expects_all_ || opened_.contains(image) || std::ranges::any_of(records_for(stack_file_, image), exists)) {
    return fail(
        fmt::format("{}, though this stack has had it; is its file system mounted? To start again with an empty one, "
                    "`weir unmount` the stack and `weir mount` it",
                    missing));
  }
  return {};
}

void KnownImages::note(const std::string& image) {
  const std::lock_guard lock{mutex_};
  opened_.insert(image);
  const std::string point = mount_point_of(image, mounted_table);
  const Value fields = Value::map({{"image", image}, {"mount_point", point}});
  for (const fs::path& record : records_for(stack_file_, image)) {
    if (write_record(record, fields)) break;
  }
  // These are there whenever a program runs.
  const bool is_always_mounted = point == "/" || point == "/tmp" || point == "/dev" || point == "/dev/shm";
  const fs::path record = record_in(state_directory(), image);
  if (is_always_mounted) {
    ::unlink(record.c_str());
  } else {
    write_record(record, fields);
  }
}

void note_configured_store(const fs::path& stack_file, const Value& document) {
  for (const fs::path& record : records_for(stack_file, stack_file.filename())) {
    if (document.is_null()) {
      ::unlink(record.c_str());
    } else if (write_record(record, Value::map({{"store", document}}))) {
      break;
    }
  }
}

Value last_configured_store(const fs::path& stack_file) {
  for (const fs::path& record : records_for(stack_file, stack_file.filename())) {
    if (const Result<Value> known = read_whole(record).and_then(parse_json)) return field_of(*known, "store");
  }
  return {};
}

}  // namespace weir
