#include "runtime/mount/stack_environment.hpp"

#include <fcntl.h>
#include <mntent.h>

#include <climits>
#include <weir/hash.hpp>

#include "base/fields.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/messages.hpp"
#include "base/random.hpp"
#include "runtime/engine/local_port.hpp"
#include "runtime/mount/mounted_stack.hpp"
#include "runtime/plan/registry.hpp"
#include "runtime/queues/queue_files.hpp"

namespace weir {
namespace {

namespace fs = std::filesystem;

constexpr const char* record_version = "1";
constexpr const char* mounted_table = "/proc/self/mounts";
constexpr unsigned low_bits = 21;

std::mutex id_mutex;
uint64_t last_id = 0;

fs::path path_in(const char* variable) {
  const char* value = ::secure_getenv(variable);
  return value != nullptr && *value == '/' ? value : "";
}

/// Empty if this user has no state directory.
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

/// Where a record may be, best first. One beside the stack's file is removed with its folder, but a service prefers its
/// state directory to /etc.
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

void KnownImages::expect(bool has_run, const fs::path& stack_file) {
  const std::lock_guard lock{mutex_};
  expects_all_ = has_run;
  stack_file_ = stack_file;
}

Result<> KnownImages::check(const std::string& image, bool is_missing) {
  const std::lock_guard lock{mutex_};
  // An operator who names an existing image means that image. Only an unattended start may come before a mount.
  if (!is_missing && !expects_all_ && stack_file_.empty()) return {};
  const std::string name = fmt::format("the image {}", in_quotes(image));
  const std::string missing = fmt::format("{} is missing", name);
  const fs::path record = record_in(state_directory(), image);
  const Value known = read_whole(record).and_then(parse_json).value_or(Value{});
  if (const std::string& point = field_of(known, "mount_point").text; !point.empty() && is_unmounted(point)) {
    return fail("{}, and its file system {} is not mounted; to {} instead, remove {}",
                is_missing ? missing : fmt::format("{} is not the one that was last used", name), in_quotes(point),
                is_missing ? "have a new, empty image there" : "use it", in_quotes(record.native()));
  }
  if (!is_missing) return {};
  if (const std::string point = mount_point_of(image, "/etc/fstab"); is_unmounted(point)) {
    return fail("{}, and {}, which /etc/fstab names, is not mounted", missing, in_quotes(point));
  }
  const auto exists = [](const fs::path& path) { return ::access(path.c_str(), F_OK) == 0; };
  if (expects_all_ || opened_.contains(image) || std::ranges::any_of(records_for(stack_file_, image), exists)) {
    return fail(
        "{}, though this stack has had it; is its file system mounted? To start again with an empty one, "
        "`weir unmount` the stack and `weir mount` it",
        missing);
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
  // These file systems are mounted whenever a program runs, so their images need no record.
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

/// The time in milliseconds, and in the low bits a count from a random start, in which one runtime's stacks differ.
StackId new_stack_id() {
  const std::lock_guard lock{id_mutex};
  const auto now = static_cast<uint64_t>(std::chrono::system_clock::now().time_since_epoch() / 1ms);
  const uint64_t count = (last_id == 0 ? random_number() | 1U : last_id + 2) % (1U << low_bits);
  last_id = std::max(now, (last_id >> low_bits) + 1) << low_bits | count;
  return StackId{last_id};
}

void note_stack_id(StackId id) {
  const std::lock_guard lock{id_mutex};
  last_id = std::max(last_id, static_cast<uint64_t>(id));
}

RuntimeEnvironment::RuntimeEnvironment(const fs::path& runtime_directory, StackId id, const StackLookup* lookup)
    : store_memory{segment_path(runtime_directory, id, SegmentName::Part::table)},
      links{std::make_shared<PortGroup>()},
      id_{id},
      lookup_{lookup} {
  directory = runtime_directory;
  kept_file = segment_path(runtime_directory, id, SegmentName::Part::state).string() + "-kept";
  is_inspected = lookup != nullptr && lookup->is_inspected;
  is_daemon = lookup != nullptr && lookup->is_daemon;
}

void RuntimeEnvironment::prepare_for(const Plan& plan) {
  if (!is_inspected) store_memory.prepare_for(plan, is_daemon);
  sent_ = plan.mount.kind;
  for (const PlannedModule& module : plan.modules) {
    if (module.type->emits != Kind::none) sent_ = module.type->emits;
  }
}

bool RuntimeEnvironment::has_queue(uint64_t id) const { return QueueFiles::exist(directory, id); }

void RuntimeEnvironment::report_health(Health health, const std::string& cause) {
  const std::pair reported{health, cause};
  if (health_.exchange(reported) == reported) return;
  if (lookup_ != nullptr && lookup_->on_health_change) lookup_->on_health_change();
}

std::unique_lock<std::mutex> RuntimeEnvironment::lock_out_links() const {
  return lookup_ != nullptr ? std::unique_lock{lookup_->mutex} : std::unique_lock<std::mutex>{};
}

Result<std::unique_ptr<LocalPort>> RuntimeEnvironment::enter(const std::string& name, const std::string& at) {
  if (lookup_ == nullptr) return fail("there is no other stack here");
  const auto lock = lock_out_links();
  const MountedStack& other = *WEIR_TRY(lookup_->find(name));
  // So engines are always locked in one order, and a restart knows which stack to recover first.
  if (other.id() >= id_) return fail("a stack can link only to one that was mounted before it");
  const Plan& plan = other.plan();
  if (plan.mount.kind == Kind::file && !plan.holds_files) return fail("{} holds no data of its own", in_quotes(name));
  if (other.plan().execution == Execution::in_caller)
    return fail("{} runs inline, so nothing can link to it", in_quotes(name));

  Kind arriving = plan.mount.kind;
  std::vector<std::string> ids;
  for (const PlannedModule& module : plan.modules) {
    if (at.empty() || module.id == at) break;
    ids.push_back(module.id);
    if (module.type->emits != Kind::none) arriving = module.type->emits;
  }
  if (ids.size() == plan.modules.size()) {
    return fail("no module of {} has the id {}{}", in_quotes(name), in_quotes(at), suggestion(at, ids));
  }
  // Files can be read as values, by their paths.
  if (arriving != sent_ && !(arriving == Kind::file && sent_ == Kind::key_value)) {
    return fail("{} takes {} requests there, but would be sent {} requests", in_quotes(name), kinds_text(arriving),
                kinds_text(sent_));
  }
  entered_ = other.id();
  return other.enter(at, links);
}

}  // namespace weir
