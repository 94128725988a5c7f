#include "runtime/mount/stack_environment.hpp"

#include <fmt/core.h>

#include <mutex>
#include <weir/text.hpp>

#include "base/random.hpp"
#include "runtime/engine/local_port.hpp"
#include "runtime/mount/mounted_stack.hpp"
#include "runtime/plan/registry.hpp"
#include "runtime/queues/queue_files.hpp"

namespace weir {
namespace {

constexpr unsigned low_bits = 21;

std::mutex id_mutex;
uint64_t last_id = 0;

}  // namespace

/// Milliseconds, and then a count from a random start, by which the stacks of one runtime differ in their lowest bits.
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

RuntimeEnvironment::RuntimeEnvironment(const std::filesystem::path& runtime_directory, StackId id,
                                       const StackLookup* lookup)
    : id_{id}, lookup_{lookup}, local_ports_{std::make_shared<PortGroup>()} {
  directory = runtime_directory;
  kept_file = (runtime_directory / SegmentName{id, SegmentName::Part::state}.text()).string() + "-kept";
  is_inspected = lookup != nullptr && lookup->is_inspected;
  is_daemon = opens_doors();
}

void RuntimeEnvironment::prepare_for(const Plan& plan) {
  sent_ = plan.mount.kind;
  for (const PlannedModule& module : plan.modules) {
    if (module.type->emits != Kind::none) sent_ = module.type->emits;
  }
}

bool RuntimeEnvironment::has_queue(uint64_t id) const { return QueueFiles::exist(directory, id); }

void RuntimeEnvironment::report_health(Health health, const std::string& cause) {
  {
    const std::lock_guard lock{health_mutex_};
    if (health_.first == health && health_.second == cause) return;
    health_ = {health, cause};
  }
  if (lookup_ != nullptr && lookup_->notify) lookup_->notify();
}

std::pair<Health, std::string> RuntimeEnvironment::health() const {
  const std::lock_guard lock{health_mutex_};
  return health_;
}

void RuntimeEnvironment::note_image(const std::string& image) {
  if (!is_inspected) images.note(image);
}

std::unique_lock<std::mutex> RuntimeEnvironment::lock_out_links() const {
  return lookup_ != nullptr ? std::unique_lock{lookup_->mutex} : std::unique_lock<std::mutex>{};
}

void RuntimeEnvironment::remove_kept_files() const {
  std::error_code error;
  for (std::filesystem::directory_iterator entry{directory, error}, end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().native().starts_with(kept_file)) ::unlink(entry->path().c_str());
  }
}

Result<std::unique_ptr<LocalPort>> RuntimeEnvironment::enter(const std::string& name, const std::string& at) {
  if (lookup_ == nullptr) return fail("there is no other stack here");
  const auto lock = lock_out_links();
  const MountedStack& other = *WEIR_TRY(lookup_->find(name));
  // No two stacks then wait for each other's turn, and a restart knows which to take up first.
  if (other.id() >= id_) return fail("a stack can link only to one that was mounted before it");
  const Plan& plan = other.plan();
  if (plan.mount.kind == Kind::file && !plan.holds_files)
    return fail(fmt::format("{} holds no data of its own", in_quotes(name)));

  if (!other.engine()) return fail(fmt::format("{} runs inline, so nothing can link to it", in_quotes(name)));

  Kind arriving = plan.mount.kind;
  std::vector<std::string> ids;
  for (const PlannedModule& module : plan.modules) {
    if (at.empty() || module.id == at) break;
    ids.push_back(module.id);
    if (module.type->emits != Kind::none) arriving = module.type->emits;
  }
  if (ids.size() == plan.modules.size()) {
    return fail(fmt::format("no module of {} has the id {}{}", in_quotes(name), in_quotes(at), suggestion(at, ids)));
  }
  // Files can be read as values, by their paths.
  if (arriving != sent_ && !(arriving == Kind::file && sent_ == Kind::key_value)) {
    return fail(fmt::format("{} takes {} requests there, but would be sent {} requests", in_quotes(name),
                            kinds_text(arriving), kinds_text(sent_)));
  }
  entered_ = other.id();
  return other.enter(at, local_ports_);
}

}  // namespace weir
