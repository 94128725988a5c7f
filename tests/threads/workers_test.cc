#include <gtest/gtest.h>

#include <list>
#include <random>

#include "guest/door/ring_client.hpp"
#include "runtime/engine/lifecycle.hpp"
#include "runtime/engine/local_port.hpp"
#include "runtime/mount/placement.hpp"
#include "runtime/queues/orchestrator.hpp"

namespace weir {
namespace {

/// Only a lost wake-up makes anything here take this long.
constexpr Duration timeout = 30s;

/// Answers with how many requests it has seen from the same queue. A write takes the worker `size` microseconds, a
/// sync goes to a blocking thread, and a stat waits for a timer.
struct Counter {
  static constexpr auto name = "counter";
  static constexpr auto takes = Kind::any;
  static constexpr auto role = Role::driver;

  Verdict submit(Request& request, Context& context) {
    if (request.resumed()) return done(request.result);
    request.result = ++seen[request.id.queue];
    if (request.op == Op::stat) return resume_at(context.now() + 200us);
    if (request.op == Op::write) return compute();
    return request.op == Op::sync ? block() : done(request.result);
  }
  static Verdict work(const Request& request) {
    std::this_thread::sleep_for(request.size.count * 1us);
    return done(request.result);
  }

  std::map<uint64_t, int64_t> seen;
};

struct Front {
  static constexpr auto name = "front";
  static constexpr auto takes = Kind::any;
  static Verdict submit(Request& /*request*/, Context& /*context*/) { return forward(); }
};

class SteadyClock final : public Clock {
 public:
  Instant now() override { return std::chrono::steady_clock::now(); }
};

struct alignas(Rings::page) Page {
  std::array<std::byte, Rings::page> bytes;
};

/// Each sleep is as long as the test's timeout, so that no short timeout makes up for a wake-up that was lost.
class SleepUntilWoken final : public Waiter {
 public:
  void sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant /*time*/) override {
    const Instant deadline = now() + timeout;
    futex_wait(word, seen, timeout);
    has_run_out_ = now() >= deadline;
  }
  bool may_wait() override { return !has_run_out_; }

 private:
  bool has_run_out_ = false;
};

struct Client {
  /// Sends a request in every slot. True if each was the next of this queue to reach the driver.
  bool round(const std::function<Op()>& choose_op, uint64_t size = 0) {
    const uint32_t depth = end.rings().depth;
    const uint64_t before = end.pushed();
    for (uint32_t slot = 0; slot < depth; ++slot) end.push({.size = size, .slot = uint16_t(slot), .op = choose_op()});
    end.ring_doorbell();
    for (uint32_t count = 0; count < depth; ++count) {
      SleepUntilWoken waiter;
      while (waiter.may_wait() && end.wait(1ns, waiter) == RingClient::Wait::not_yet) continue;
      if (!waiter.may_wait() || !end.has_answer()) return false;
      const RingClient::Answer answer = end.pop();
      if (answer.result != static_cast<int64_t>(before + answer.slot + 1)) return false;
    }
    return true;
  }

  RingClient end;
  std::shared_ptr<Queue> queue;
};

class Workers : public testing::TestWithParam<size_t> {
 protected:
  void start(Policy policy, uint32_t workers) {
    orchestrator_.emplace(QueuedOptions{.workers = workers, .policy = policy, .most_futex_words = GetParam()}, clock_);
    engine_ =
        std::make_shared<Engine>(*orchestrator_, clock_, std::make_shared<Transition>(), std::make_shared<PortGroup>());
    ASSERT_TRUE(orchestrator_->add(engine_));
    change();
  }
  void TearDown() override {
    Lifecycle{*engine_}.stop();
    orchestrator_.reset();
  }

  /// Puts a module in front of the driver, or takes it away again.
  void change() {
    static constexpr ModuleType counter = detail::type_of<Counter>();
    static constexpr ModuleType front = detail::type_of<Front>();
    Plan next;
    next.channels = {{"default", default_channel}};
    if (plan_.modules.size() == 1) {
      next.modules.push_back({"front", &front, std::make_unique<detail::InstanceOf<Front>>(), {}, ModuleIndex{1}});
    }
    next.modules.push_back({"counter", &counter, std::make_unique<detail::InstanceOf<Counter>>(), {}, no_module});
    placement_.fit(next);
    const auto* shape = reinterpret_cast<const Shape*>(shapes_.emplace_back(*placement_.shape_of(next)).data());
    const auto pause = Lifecycle{*engine_}.change(plan_, next, {shape, state_.front().bytes.data(), {}});
    ASSERT_TRUE(pause);
    plan_ = std::move(next);
  }

  Client& connect(uint32_t depth) {
    const auto memory = std::make_shared<std::vector<Page>>(Rings::buffers_offset(depth) / Rings::page + 1);
    Client& client = clients_.emplace_back();
    client.end = RingClient{{std::as_writable_bytes(std::span{*memory}), depth}, Duration::max()};
    client.queue = std::make_shared<Queue>(clients_.size(), Owner{}, client.end.rings(), memory, engine_);
    EXPECT_TRUE(orchestrator_->add(client.queue));
    return client;
  }

  static bool eventually(const std::function<bool()>& condition) {
    const Instant deadline = std::chrono::steady_clock::now() + timeout;
    while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
    return std::chrono::steady_clock::now() < deadline;
  }

  /// Runs `disturb` again and again while four clients send requests of every sort.
  void expect_order_despite(const std::function<void(Client&, uint32_t round)>& disturb) {
    std::atomic<bool> is_over = false;
    std::vector<std::jthread> threads;
    for (uint32_t seed = 0; seed < 4; ++seed) {
      threads.emplace_back([&is_over, &client = connect(16), random = std::mt19937{seed}]() mutable {
        constexpr std::array ops{Op::read, Op::read, Op::read, Op::read, Op::read, Op::write, Op::sync, Op::stat};
        for (int round = 0; round < 20 || !is_over; ++round)
          ASSERT_TRUE(client.round([&] { return ops[random() % ops.size()]; }));
      });
    }
    for (uint32_t round = 0; round < 200; ++round) {
      disturb(*std::next(clients_.begin(), round % 4), round);
      std::this_thread::sleep_for(300us);
    }
    is_over = true;
  }

  SteadyClock clock_;
  Placement placement_;
  Plan plan_;
  std::vector<Page> state_{32};
  std::list<std::vector<std::byte>> shapes_;
  std::optional<Orchestrator> orchestrator_;
  std::shared_ptr<Engine> engine_;
  std::list<Client> clients_;
};

TEST_P(Workers, KeepEachQueuesOrderWhileItMovesBetweenThem) {
  start(Policy::round_robin, 3);
  expect_order_despite([&](Client& client, uint32_t round) { orchestrator_->move(*client.queue, round % 3); });
}

TEST_P(Workers, LoseNoRequestWhileTheStackChanges) {
  start(Policy::dynamic, 2);
  expect_order_despite([&](Client& /*client*/, uint32_t /*round*/) { change(); });
}

TEST_P(Workers, WakeForARequestThatComesAsTheyFallAsleep) {
  start(Policy::dynamic, 1);
  Client& client = connect(1);
  for (int round = 0; round < 1500; ++round) {
    const Instant until = clock_.now() + round % 150 * 1us;
    while (clock_.now() < until) continue;
    ASSERT_TRUE(client.round([] { return Op::read; }));
  }
}

TEST_P(Workers, WakeForAnyOfManyInactiveQueues) {
  start(Policy::round_robin, 2);
  for (int count = 0; count < (GetParam() == 1 ? 20 : 300); ++count) connect(1);
  for (int round = 0; round < 2; ++round) {
    ASSERT_TRUE(eventually(
        [&] { return std::ranges::none_of(clients_, [](Client& each) { return each.queue->is_active.load(); }); }));
    for (Client& client : clients_) ASSERT_TRUE(client.round([] { return Op::read; }));
  }
}

TEST_P(Workers, AHeavyQueueIsMovedAwayAndAllAreParkedOnceIdle) {
  start(Policy::dynamic, 2);
  Client& light = connect(64);
  Client& heavy = connect(1);
  EXPECT_TRUE(eventually([&] {
    EXPECT_TRUE(light.round([] { return Op::read; }) && heavy.round([] { return Op::write; }, 1000));
    return light.queue->assigned_worker == 0 && heavy.queue->assigned_worker == 1;
  }));
  EXPECT_TRUE(eventually([&] {
    const Value workers = orchestrator_->statistics([](const Queue& /*queue*/) { return true; });
    return std::ranges::all_of(workers.items, [](const Value& each) { return each.find("is_parked")->text == "true"; });
  }));
}

INSTANTIATE_TEST_SUITE_P(FutexWords, Workers, testing::Values(128, 1));

}  // namespace
}  // namespace weir
