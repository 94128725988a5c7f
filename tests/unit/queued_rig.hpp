// A queued stack on one thread and a virtual clock: the test is the worker, and chooses who runs next.
#pragma once

#include <bit>
#include <cstring>
#include <list>

#include "base/yaml.hpp"
#include "guest/door/ring_client.hpp"
#include "runtime/mount/mounted_stack.hpp"
#include "runtime/mount/statistics.hpp"
#include "runtime/queues/queue.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {

class QueuedRig final : public WorkerPool, public Clock {
 public:
  struct Ended {
    uint16_t slot;
    bool is_grant;
    int64_t result;
    Duration at;
  };

  struct Client {
    struct alignas(Rings::page) Page {
      std::array<std::byte, Rings::page> bytes;
    };

    void send(const Description& description) { end.push(description); }
    void send(Op op, uint16_t slot, Bytes size, uint64_t offset = 0) {
      send({.offset = offset, .size = size.count, .slot = slot, .op = op});
    }
    void ask(Bytes size, Message message = Message::ask) {
      send({.size = size.count, .data = size.count, .message = message});
    }
    void report(int64_t result) { send({.argument = static_cast<uint64_t>(result), .message = Message::report}); }
    [[nodiscard]] std::span<std::byte> buffers() const { return end.rings().buffers; }
    [[nodiscard]] std::vector<int64_t> results() const {
      std::vector<int64_t> all;
      for (const Ended& each : ended) all.push_back(each.result);
      return all;
    }

    std::vector<Page> memory;
    RingClient end;
    std::shared_ptr<Queue> queue;
    std::vector<Ended> ended;
    /// Is told of each answer.
    std::function<void(const Ended&)> react;
  };

  /// `modules` is a YAML list without its brackets.
  explicit QueuedRig(const std::string& modules, std::string mount = "blk::/disk") : mount_{std::move(mount)} {
    stack_ = must(MountedStack::create(directory_.path(), must(plan(modules)), 0, *this, this));
  }
  ~QueuedRig() { unmount(); }

  Client& connect(const std::string& job = "", uint32_t depth = 1, Bytes buffers = 16_KiB) {
    Client& client = clients_.emplace_back();
    client.memory.resize((Rings::buffers_offset(depth) + buffers.count + Rings::page - 1) / Rings::page);
    client.end = RingClient{{std::as_writable_bytes(std::span{client.memory}), depth}, default_timeout};
    attach(client, job);
    return client;
  }

  /// Gives the client's rings a new Queue, as a restarted runtime would.
  void attach(Client& client, const std::string& job = "") {
    ++last_id_;
    client.queue = std::make_shared<Queue>(last_id_, Owner{{.pid = last_id_ + 1}, {.job = job}}, client.end.rings(),
                                           nullptr, stack_->engine());
  }

  /// Keeps each of its slots busy with the same request.
  Client& flood(const std::string& job, Op op, Bytes size, uint32_t depth = 1) {
    Client& client = connect(job, depth, size);
    client.react = [&client, op, size](const Ended& ended) { client.send(op, ended.slot, size); };
    for (uint32_t slot = 0; slot < depth; ++slot) client.send(op, static_cast<uint16_t>(slot), size);
    return client;
  }

  void run_for(Duration time) {
    const Instant end = now_ + time;
    for (;;) {
      while (step()) continue;
      const Instant next = engine_->prepare_to_sleep();
      if (next > end) break;
      now_ = std::max(now_, next);
    }
    now_ = end;
  }

  Result<> change(const std::string& modules) { return stack_->change(WEIR_TRY(plan(modules))); }
  void unmount() {
    // A stopping stack refuses at once, so a flood would never let time pass.
    for (Client& client : clients_) client.react = nullptr;
    stack_.reset();
  }
  [[nodiscard]] ChannelTotals totals(const std::string& channel = "default") const {
    return totals_of(stack_->view(), stack_->plan().channels.at(channel));
  }

  Instant now() override { return now_; }
  Result<> add(std::shared_ptr<Engine> engine) override {
    engine_ = std::move(engine);
    return {};
  }
  void remove(Engine& /*engine*/) override {}
  void run_blocking(Engine& /*engine*/, OffloadedWork& offload) override { blocking_.push_back(&offload); }
  void pause(Duration /*waited*/) override { run_for(1ms); }
  [[nodiscard]] Duration grant_deadline() const override { return 1s; }

 private:
  static constexpr Instant start{1h};

  [[nodiscard]] Result<Plan> plan(const std::string& modules) const {
    const Value document =
        WEIR_TRY(parse_yaml("{mount: '" + mount_ + "', execution: queued, modules: [" + modules + "]}"));
    return plan_stack(document, stack_ ? stack_->plan().channels : ChannelIds{});
  }

  bool step() {
    bool has_moved = engine_->poll() || !blocking_.empty();
    for (OffloadedWork* offload : std::exchange(blocking_, {})) {
      offload->run(offload->argument);
      const EngineLock lock{*engine_};
      engine_->pipeline().end_offload(*offload);
    }
    for (Client& client : clients_) {
      for (; client.end.has_answer(); has_moved = true) {
        const RingClient::Answer answer = client.end.pop();
        client.ended.push_back({answer.slot, answer.is_grant, answer.result, now_ - start});
        if (client.react) client.react(client.ended.back());
      }
      if (!client.queue || !client.queue->has_work()) continue;
      client.queue->serve();
      has_moved = true;
    }
    return has_moved;
  }

  TemporaryDirectory directory_;
  std::string mount_;
  Instant now_ = start;
  uint32_t last_id_ = 0;
  std::vector<OffloadedWork*> blocking_;
  std::list<Client> clients_;
  std::shared_ptr<Engine> engine_;
  std::unique_ptr<MountedStack> stack_;
};

}  // namespace weir::test
