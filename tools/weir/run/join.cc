#include "tools/weir/run/join.hpp"

#include <thread>
#include <weir/quantity.hpp>

#include "base/directory.hpp"
#include "base/fields.hpp"
#include "base/messages.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/run/image_holder.hpp"
#include "tools/weir/run/store_difference.hpp"

namespace weir::cli {
namespace {

/// A holder that keeps this process waiting.
struct Obstacle {
  std::string image;
  ImageHolder holder;
  /// It is about to let go, so only a long wait is worth a message.
  bool is_ending = false;
};

/// The documents of the stacks that a runtime has now.
std::vector<Value> running_documents(const std::string& directory) {
  std::vector<Value> documents;
  Result<control::Client> client = control::Client::connect(directory);
  if (!client) return documents;
  const Value listed = client->call("stage_info").value_or(Value{});
  for (const Value& stack : items_at(listed, "stacks")) {
    const Result<Value> shown = client->call("show", Value::map({{"stack", text_at(stack, "id")}}));
    if (shown) documents.push_back(field_of(*shown, "document"));
  }
  return documents;
}

bool has_image(const Value& document, const std::string& image) {
  return std::ranges::any_of(images_of(document), [&](const std::string& other) {
    std::error_code unknown;
    return std::filesystem::equivalent(image, other, unknown);
  });
}

std::optional<JoinedRuntime> join_runtime(const std::filesystem::path& directory) {
  if (const std::optional<JoinRecord> record = JoinRecord::read(directory)) {
    std::optional<RuntimeHold> hold = RuntimeHold::take(*record);
    if (!hold) return {};
    return JoinedRuntime{record->address, std::move(hold)};
  }
  // The private runtime of an earlier release has no record, and would not wait for this process.
  if (directory.filename().native().starts_with(private_directory_prefix)) return {};
  const std::optional<Daemon> daemon = join_daemon_at(directory).value_or(std::nullopt);
  if (!daemon) return {};
  return JoinedRuntime{daemon->address, std::nullopt};
}

/// One try at joining all that is running.
class Joiner {
 public:
  Joiner(const std::vector<LayeredPlan>& plans, ImageUse use) : plans_{plans}, use_{use} {}

  Result<std::optional<Obstacle>> run() {
    for (const LayeredPlan& each : plans_) {
      WEIR_TRY(join_if_linked(each.plan));
      for (const std::string& image :
           is_store(each.plan) ? images_of(each.plan.document) : std::vector<std::string>{}) {
        if (has_joined(each.plan)) break;
        std::optional<ImageHolder> holder = find_image_holder(image);
        if (!holder || (holder->only_reads && use_ == ImageUse::reads)) continue;
        if (WEIR_TRY(join_holder(each.plan, image, *holder))) continue;
        const bool is_ending = holder->pid == 0 || (holder->user == ::geteuid() && holder->program == runtime_name);
        return Obstacle{image, std::move(*holder), is_ending};
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] bool has_joined(const Plan& plan) const { return joined_plans_.contains(&plan); }

  std::vector<JoinedRuntime> runtimes;

 private:
  Result<bool> join_holder(const Plan& plan, const std::string& image, const ImageHolder& holder) {
    if (holder.user != ::geteuid()) return false;
    std::vector<std::filesystem::path> directories = holder.runtimes;
    // A process that has capabilities cannot be examined: a daemon, or a runtime in a user namespace.
    if (directories.empty()) {
      std::ranges::copy(inherited_runtimes(), std::back_inserter(directories));
      if (const auto usual = find_runtime_directory()) directories.push_back(*usual);
    }
    for (const std::filesystem::path& directory : directories) {
      std::optional<JoinedRuntime> runtime = join_runtime(directory);
      for (const Value& document : runtime ? running_documents(directory) : std::vector<Value>{}) {
        if (!has_image(document, image)) continue;
        if (const std::string difference = store_difference(document, plan.document); !difference.empty()) {
          return fail("{} is in use by another stack, in {}: {}; give both the same stack file", in_quotes(image),
                      holder.text(), difference);
        }
        note_size(document, plan, image);
        add(std::move(*runtime), plan);
        return true;
      }
    }
    return false;
  }

  /// A stack can link only to one in its own runtime.
  Result<> join_if_linked(const Plan& plan) {
    for (const Value& module : items_at(plan.document, "modules")) {
      const Result<MountName> target = parse_mount_name(text_at(module, "to"));
      for (JoinedRuntime& runtime : runtimes) {
        if (!target || std::ranges::count(runtime.stores, *target) == 0 || has_joined(plan)) continue;
        const auto is_same = [&](const Value& document) { return store_difference(document, plan.document).empty(); };
        if (std::ranges::none_of(running_documents(runtime.address.directory), is_same)) {
          return fail("{} links to {}, which is already running without it; give both commands the same stack files",
                      in_quotes(plan.mount.text()), in_quotes(target->text()));
        }
        runtime.stores.push_back(plan.mount);
        joined_plans_.insert(&plan);
      }
    }
    return {};
  }

  static void note_size(const Value& running, const Plan& plan, const std::string& image) {
    for (size_t index = 0; const Value& module : items_at(plan.document, "modules")) {
      const std::string& size = text_at(items_at(running, "modules").at(index++), "size");
      if (text_at(module, "device") != image || size.empty() || module.find("size") == nullptr) continue;
      if (size != text_at(module, "size"))
        say(fmt::format("warning: {} is already open with a `size` of {}, and keeps it", in_quotes(image), size));
    }
  }

  void add(JoinedRuntime runtime, const Plan& plan) {
    auto known = std::ranges::find(runtimes, runtime.address.directory,
                                   [](const JoinedRuntime& each) { return each.address.directory; });
    if (known == runtimes.end()) known = runtimes.insert(known, std::move(runtime));
    known->stores.push_back(plan.mount);
    joined_plans_.insert(&plan);
  }

  const std::vector<LayeredPlan>& plans_;
  ImageUse use_;
  std::set<const Plan*> joined_plans_;
};

}  // namespace

Result<Joined> join_running_stores(std::vector<LayeredPlan>& plans, ImageUse use) {
  constexpr Duration usual_ending = 1s;
  std::set<std::string> images;
  for (const LayeredPlan& each : plans) {
    for (const std::string& image : is_store(each.plan) ? images_of(each.plan.document) : std::vector<std::string>{}) {
      std::error_code unknown;
      const std::string resolved = std::filesystem::weakly_canonical(image, unknown);
      images.insert(unknown ? image : resolved);
    }
  }
  bool has_said = false;
  for (Duration waited{};;) {
    NamedLocks opening{"image", images};
    const Instant start = std::chrono::steady_clock::now();
    Joiner joiner{plans, use};
    const std::optional<Obstacle> obstacle = WEIR_TRY(joiner.run());
    if (!obstacle) {
      std::vector<LayeredPlan> remaining;
      for (LayeredPlan& each : plans) {
        if (!joiner.has_joined(each.plan)) remaining.push_back(std::move(each));
      }
      plans = std::move(remaining);
      return Joined{std::move(joiner.runtimes), std::move(opening)};
    }
    opening = {};
    const std::string image = in_quotes(obstacle->image);
    if (waited >= control::default_timeout())
      return fail("{} is in use by another stack, in {}", image, obstacle->holder.text());
    if ((!obstacle->is_ending || waited >= usual_ending) && !std::exchange(has_said, true)) {
      say(fmt::format("waiting up to {} for {}, which has {} open and cannot be joined",
                      to_text(control::default_timeout()), obstacle->holder.text(), image));
    }
    std::this_thread::sleep_for(std::clamp<Duration>(waited / 8, 1ms, 50ms));
    waited += std::chrono::steady_clock::now() - start;
  }
}

}  // namespace weir::cli
