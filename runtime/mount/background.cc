#include "runtime/mount/background.hpp"

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <set>
#include <thread>

#include "base/segment.hpp"
#include "guest/inline/blocking.hpp"
#include "runtime/queues/mapping_guard.hpp"

namespace weir {
namespace {

constexpr size_t threads_for_a_module = 4;

/// Threads that have not yet found that they have nothing to do.
constinit std::atomic<int> busy_background_threads{0};

}  // namespace

/// One epoch of the stack.
struct BackgroundThreads::Epoch {
  Epoch(Segment its_state, const Plan& plan, const StackView& original, std::span<const std::byte> its_shape)
      : state{std::move(its_state)}, shape{its_shape.begin(), its_shape.end()}, view{original} {
    view.shape = reinterpret_cast<const Shape*>(shape.data());
    view.state = state.data();
    for (const auto& [name, channel] : plan.channels) channels.insert(channel);
  }

  [[nodiscard]] bool has(ChannelId channel) const {
    return channels.contains(channel) || uint32_t(channel) - first_made_channel < view.made_channels().size();
  }

  Segment state;
  MappingGuard guard{{state.data(), state.mapped_size()}};
  std::vector<std::byte> shape;
  StackView view;
  std::set<ChannelId> channels;
};

struct BackgroundThreads::Group {
  struct Place {
    /// Null once the module has gone.
    std::shared_ptr<const Epoch> epoch;
    size_t module = 0;
    const ModuleType* type = nullptr;
  };

  Place current() {
    const std::scoped_lock lock{mutex};
    return place;
  }
  void move_to(Place next) {
    const std::scoped_lock lock{mutex};
    place = std::move(next);
    for (std::atomic<uint32_t>* word : words) {
      ++*word;
      futex_wake(*word);
    }
  }

  std::mutex mutex;
  Place place;
  /// On which its threads sleep.
  std::multiset<std::atomic<uint32_t>*> words;
};

class BackgroundThreads::Worker final : BareKernel<Background>, Waiter {
 public:
  explicit Worker(std::shared_ptr<Group> group) : group_{std::move(group)} {}

  void run() {
    sigset_t all{};
    ::sigfillset(&all);
    ::sigdelset(&all, SIGBUS);
    ::pthread_sigmask(SIG_SETMASK, &all, nullptr);
    while ((began_ = group_->current()).epoch) {
      const StackView& view = began_.epoch->view;
      StackHost host{view, *this, StackHost::Time::runs};
      const ModuleMemory memory = view.memory(began_.module);
      Context context{host, memory};
      began_.type->background(view.object(began_.module), context, *this);
    }
    --busy_background_threads;
  }

 private:
  bool admit(const Request& given) override {
    for (Group::Place place; (place = group_->current()).epoch; sleep_for(1ms)) {
      // The channels come from memory that clients can write.
      Request request = given;
      if (!place.epoch->has(request.channel) || !place.epoch->has(request.options_channel))
        request.channel = request.options_channel = default_channel;
      const OwnRequest outcome = admit_own_request(place.epoch->view, place.module, request, *this);
      if (outcome != OwnRequest::stale) return outcome == OwnRequest::granted;
    }
    return false;
  }
  bool may_wait() override { return group_->current().epoch != nullptr; }
  void say(std::string_view /*message*/) override {}

  void wait(std::atomic<uint32_t>& word, uint32_t seen) override {
    std::unique_lock lock{group_->mutex};
    if (group_->place.epoch != began_.epoch) return;
    const auto entry = group_->words.insert(&word);
    lock.unlock();
    --busy_background_threads;
    system_call(SYS_futex, &word, FUTEX_WAIT, seen, nullptr);
    ++busy_background_threads;
    lock.lock();
    group_->words.erase(entry);
  }

  std::shared_ptr<Group> group_;
  /// Where the module was when its hook was called.
  Group::Place began_;
};

void BackgroundThreads::update(const Plan& plan, const StackView& view, std::span<const std::byte> shape,
                               const std::filesystem::path& state) {
  std::map<std::string, std::shared_ptr<Group>> earlier = std::exchange(groups_, {});
  std::shared_ptr<const Epoch> epoch;
  for (size_t index = 0; index < plan.modules.size(); ++index) {
    const PlannedModule& module = plan.modules[index];
    if (module.type->background == nullptr || plan.execution != Execution::in_caller) continue;
    if (!epoch) {
      Result<Segment> segment = Segment::open(state);
      if (!segment) break;
      epoch = std::make_shared<Epoch>(std::move(*segment), plan, view, shape);
    }
    auto known = earlier.extract(module.id);
    const std::shared_ptr<Group> group = groups_[module.id] = known ? known.mapped() : std::make_shared<Group>();
    group->move_to({epoch, index, module.type});
    for (size_t count = 0; !known && count < threads_for_a_module; ++count) {
      ++busy_background_threads;
      std::thread{[group] { Worker{group}.run(); }}.detach();
    }
  }
  for (const auto& [id, group] : earlier) group->move_to({});
}

void BackgroundThreads::await_idle(Duration time) {
  constexpr Duration pause = 5ms;
  for (; busy_background_threads > 0 && time > 0s; time -= pause) sleep_for(pause);
}

}  // namespace weir
