#include "runtime/stack/known_images.hpp"

#include <fcntl.h>
#include <mntent.h>

#include <algorithm>
#include <climits>
#include <weir/hash.hpp>
#include <weir/text.hpp>

#include "runtime/base/descriptor.hpp"
#include "runtime/base/fields.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/json.hpp"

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

bool write_record(const fs::path& record, const std::string& image, const std::string& mount_point) {
  if (record.empty()) return false;
  const std::string text =
      to_json(Value::map({{"version", record_version}, {"image", image}, {"mount_point", mount_point}})) + '\n';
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

/// Beside the file, so that they go when the folder does. A service keeps its state out of /etc.
std::vector<fs::path> KnownImages::records_of_stack_file(const std::string& image) const {
  if (stack_file_.empty()) return {};
  std::vector<fs::path> records{record_in(stack_file_.parent_path() / ".images", image),
                                record_in(state_directory(), stack_file_.parent_path().native() + '\n' + image)};
  if (path_in("STATE_DIRECTORY").filename() == "weir") std::ranges::reverse(records);
  return records;
}

Result<> KnownImages::check_may_create(const std::string& image) {
  const std::lock_guard lock{mutex_};
  const std::string missing = "the image " + in_quotes(image) + " is missing";
  const fs::path record = record_in(state_directory(), image);
  const Value known = read_whole(record).and_then(parse_json).value_or(Value{});
  if (const std::string& point = field_of(known, "mount_point").text; !point.empty() && is_unmounted(point)) {
    return fail(missing + ", and its file system " + in_quotes(point) +
                " is not mounted; to have a new, empty image there instead, remove " + in_quotes(record.native()));
  }
  if (const std::string point = mount_point_of(image, "/etc/fstab"); is_unmounted(point)) {
    return fail(missing + ", and " + in_quotes(point) + ", which /etc/fstab names, is not mounted");
  }
  const auto exists = [](const fs::path& path) { return ::access(path.c_str(), F_OK) == 0; };
  if (expects_all_ || opened_.contains(image) || std::ranges::any_of(records_of_stack_file(image), exists)) {
    return fail(missing + ", though this stack has had it; is its file system mounted? To start again with an empty " +
                "one, `weir unmount` the stack and `weir mount` it");
  }
  return {};
}

void KnownImages::note(const std::string& image) {
  const std::lock_guard lock{mutex_};
  opened_.insert(image);
  const std::string point = mount_point_of(image, mounted_table);
  for (const fs::path& record : records_of_stack_file(image)) {
    if (write_record(record, image, point)) break;
  }
  // These are there whenever a program runs.
  const bool is_always_mounted = point == "/" || point == "/tmp" || point == "/dev" || point == "/dev/shm";
  const fs::path record = record_in(state_directory(), image);
  if (is_always_mounted) {
    ::unlink(record.c_str());
  } else {
    write_record(record, image, point);
  }
}

}  // namespace weir
