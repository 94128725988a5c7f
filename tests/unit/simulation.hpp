// A real stack in shared memory, with clients that take turns under a virtual clock.
#pragma once

#include <functional>
#include <list>
#include <semaphore>
#include <thread>

#include "base/json.hpp"
#include "base/yaml.hpp"
#include "guest/inline/lease.hpp"
#include "runtime/mount/live_stack.hpp"
#include "runtime/mount/statistics.hpp"
#include "support.hpp"

namespace weir::test {

class Simulation final : public Clock {
 public:
  /// A thread of some program. One runs at a time, and time passes only while all sleep.
  class Client final : public Waiter {
   public:
    Client(Simulation& simulation, std::string job) : simulation_{simulation}, job_{std::move(job)} {}

    /// Makes one call as the interposer does, which moves `moved` bytes if that is given.
    void call(Op op, Bytes size, std::optional<Bytes> moved = {}) {
      const auto result = static_cast<int64_t>(moved.value_or(size).count);
      RouteKey& route = routes_[op];
      if (Lease* lease = route != 0 ? leases_.spend(route, size.count) : nullptr) {
        leases_.settle(*lease, route, op, size.count, result);
      } else {
        route = ask_stack(op, size, result);
      }
      bytes += moved.value_or(size);
      ++calls;
      is_told_to_stop = false;
    }

    void rest(Duration time) { pause_until(now() + time, nullptr, 0); }
    Instant now() override { return simulation_.now(); }

    Bytes bytes;
    uint64_t calls = 0;
    /// How much later than it asked each of its sleeps ends.
    Duration oversleep{};
    /// As by SIGSTOP, or SIGKILL.
    bool is_stopped = false;
    /// As after its handler for SIGINT has run, until its present call ends.
    bool is_told_to_stop = false;

   private:
    friend Simulation;
    struct Ended {};

    RouteKey ask_stack(Op op, Bytes size, int64_t result) {
      const Caller caller{.job = job_};
      Charge charge{.total = {size, 1}};
      InlineTraversal traversal;
      do {
        traversal.bind(simulation_.client_view(), {.op = op, .size = size, .path = "/data/file", .caller = &caller});
      } while (!admit({&traversal, 1}, charge, *this));
      finish({&traversal, 1}, charge, result, *this);
      return charge.has_waited || !moves_data(op) ? 0 : leases_.renew({&traversal, 1}, *this);
    }

    void sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) override {
      pause_until(time + oversleep, &word, seen);
    }

    bool is_expedited() override { return is_told_to_stop; }

    void pause_until(Instant time, const std::atomic<uint32_t>* word, uint32_t seen) {
      wakes_at_ = time;
      word_ = word;
      seen_ = seen;
      if (simulation_.next_client() == this) return;
      simulation_.turn_.release();
      await_turn();
    }

    void await_turn() {
      turn_.acquire();
      if (simulation_.is_ending_) throw Ended{};
    }

    Simulation& simulation_;
    std::string job_;
    LeaseCache leases_;
    std::map<Op, RouteKey> routes_;
    Instant wakes_at_{};
    const std::atomic<uint32_t>* word_ = nullptr;
    uint32_t seen_ = 0;
    std::binary_semaphore turn_{0};
    std::thread thread_;
  };

  /// `modules` are those before passthrough, in YAML.
  explicit Simulation(const std::string& modules) : stack_{mount(modules)} {}
  Simulation(const Simulation&) = delete;
  ~Simulation() {
    is_ending_ = true;
    for (Client& client : clients_) {
      client.turn_.release();
      client.thread_.join();
    }
  }

  Client& start(const std::function<void(Client&)>& behave, const std::string& job = "") {
    Client& client = clients_.emplace_back(*this, job);
    client.thread_ = std::thread{[&client, behave] {
      try {
        client.await_turn();
        behave(client);
        client.pause_until(Instant::max(), nullptr, 0);
      } catch (const Client::Ended&) {
        return;
      }
    }};
    return client;
  }

  /// A client that makes the same call over and over.
  Client& repeat(Op op, Bytes size, const std::string& job = "") {
    return start(
        [=](Client& client) {
          for (;;) client.call(op, size);
        },
        job);
  }

  void run_for(Duration time) {
    end_ = now_ + time;
    while (Client* client = next_client()) {
      client->turn_.release();
      turn_.acquire();
    }
    now_ = end_;
  }

  /// How long one call takes that starts now; a minute at most.
  Duration time_to(Op op, Bytes size) {
    const auto taken = std::make_shared<Duration>(1min);
    start([=](Client& client) {
      const Instant start = client.now();
      client.call(op, size);
      *taken = client.now() - start;
    });
    run_for(1min);
    return *taken;
  }

  void change(const std::string& modules) {
    edit([&](Draft& draft) { draft.replace(plan_of(modules).document); });
  }
  /// `text` has the parameters of `set_overlay`, in YAML. Until `poll` is called, the runtime is as good as dead.
  void set_overlay(Duration time_to_live, const std::string& text) {
    const Value params = must(parse_yaml(text));
    Overlay overlay{"controller", now_ + time_to_live, field_of(params, "rules"), field_of(params, "limits"),
                    field_of(params, "channels")};
    for (const Value& name : items_at(params, "timed")) overlay.timed.push_back(name.text);
    for (const Value& name : items_at(params, "write_back")) overlay.write_back.push_back(name.text);
    edit([&](Draft& draft) { draft.settings().overlay = overlay; });
  }
  void edit(const std::function<void(Draft&)>& apply) {
    Draft draft = stack_.draft({now_, wall});
    apply(draft);
    must(stack_.change(must(std::move(draft).plan(stack_.plan().channels))));
  }
  void poll() { must(stack_.poll({now_, wall}, false)); }
  [[nodiscard]] LiveStack& stack() { return stack_; }
  [[nodiscard]] ChannelTotals totals(const std::string& channel = "default") const {
    const auto channels = all_channels(stack_.mounted());
    return totals_of(stack_.view(), std::map(channels.begin(), channels.end()).at(channel));
  }
  Instant now() override { return now_; }

  /// For timetables. It moves only when a test sets it.
  std::time_t wall = wall_time();

 private:
  /// A client keeps its own mapping of a shape, which outlasts the epoch.
  const StackView& client_view() {
    if (epochs_.empty() || !epochs_.back().second.is_current()) {
      Segment shape = must(Segment::open(segment_path(directory_.path(), stack_.id(), SegmentName::Part::shape)));
      StackView view = stack_.view();
      view.shape = &shape.as<Shape>();
      epochs_.emplace_back(std::move(shape), view);
    }
    return epochs_.back().second;
  }

  LiveStack mount(const std::string& modules) {
    Plan plan = plan_of(modules);
    Settings settings{.document = to_json(plan.document)};
    return {must(MountedStack::create(directory_.path(), std::move(plan), 0, *this)), std::move(settings), nullptr};
  }

  static Plan plan_of(const std::string& modules) {
    const std::string text = "{mount: 'fs::/data', modules: [" + modules + ", {type: passthrough}]}";
    return must(plan_stack(must(parse_yaml(text))));
  }

  /// Whoever wakes first before the end of the run, with the clock moved to then.
  Client* next_client() {
    Client* next = nullptr;
    for (Client& client : clients_) {
      if (client.word_ != nullptr && *client.word_ != client.seen_) client.wakes_at_ = std::min(client.wakes_at_, now_);
      if (!client.is_stopped && (next == nullptr || client.wakes_at_ < next->wakes_at_)) next = &client;
    }
    if (next == nullptr || next->wakes_at_ > end_) return nullptr;
    now_ = std::max(now_, next->wakes_at_);
    return next;
  }

  Instant now_{1h};
  Instant end_{};
  bool is_ending_ = false;
  std::binary_semaphore turn_{0};
  TemporaryDirectory directory_;
  LiveStack stack_;
  std::list<std::pair<Segment, StackView>> epochs_;
  std::list<Client> clients_;
};

}  // namespace weir::test
