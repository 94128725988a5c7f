// A client of the native API: `native CASE STACK`. It prints what it saw, and says "ready" where a test must step in.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <map>
#include <random>
#include <thread>
#include <vector>
#include <weir/client.hpp>

namespace {

using weir::client::Queue;
using weir::client::Stack;

constexpr size_t block = 4096;

void say(const std::string& line) { dprintf(STDOUT_FILENO, "%s\n", line.c_str()); }
std::string outcome(int64_t result) { return result < 0 ? strerrorname_np(int(-result)) : std::to_string(result); }

void pause_for_test() {
  say("ready");
  for (char letter = 0; read(STDIN_FILENO, &letter, 1) == 1 && letter != '\n';) continue;
}

weir_request request_for(const Queue& queue, weir_op op, uint64_t index, uint64_t tag) {
  weir_request request{};
  request.op = op;
  request.offset = index * block;
  request.size = block;
  request.data = &queue.buffer()[index * block];
  request.tag = tag;
  return request;
}

/// Writes, reads back, discards and flushes; the largest transfer is more than one piece.
void exercise(const Stack& stack) {
  for (const size_t size : {block, size_t{1} << 20U, size_t{5} << 20U}) {
    std::vector<std::byte> written(size);
    std::ranges::generate(written, [random = std::minstd_rand{size}]() mutable { return std::byte(random()); });
    std::vector<std::byte> seen(size);
    const bool has_moved = stack.write(written, block) == int64_t(size) && stack.read(seen, block) == int64_t(size);
    say(!has_moved ? weir_last_error() : seen == written ? "same" : "different");
  }
  std::vector<std::byte> seen(block);
  say(outcome(stack.flush()) + ' ' + outcome(stack.discard(block, block)));
  say(stack.read(seen, block) == block && seen == std::vector<std::byte>(block) ? "zeroes" : "not zeroes");
  say(outcome(stack.write(seen, stack.size())));
}

void read_once(const Stack& stack) {
  std::vector<std::byte> seen(block);
  say(outcome(stack.read(seen, 0)));
}

void read_twice(const Stack& stack) {
  read_once(stack);
  pause_for_test();
  read_once(stack);
}

void write_last_block(const Stack& stack) {
  say(outcome(stack.write(std::vector<std::byte>(block), stack.size() - block)));
}

/// Keeps a queue full until told to stop, and checks that each request ends once and well.
void stream(const Stack& stack) {
  constexpr uint32_t depth = 16;
  const Queue queue{stack, depth, depth * block};
  std::atomic<bool> is_over = false;
  std::thread{[&] {
    pause_for_test();
    is_over = true;
  }}.detach();
  std::map<uint64_t, uint64_t> in_flight;
  uint64_t last_tag = 0;
  const auto send = [&](uint64_t index) {
    const weir_request request = request_for(queue, last_tag % 2 == 0 ? WEIR_WRITE : WEIR_READ, index, last_tag + 1);
    if (queue.submit({&request, 1}) != 1) throw std::runtime_error{"a free slot was refused"};
    in_flight[++last_tag] = index;
  };
  for (uint64_t index = 0; index < depth; ++index) send(index);
  for (std::array<weir_completion, depth> room{}; !in_flight.empty();) {
    for (const weir_completion& ended : queue.reap(room)) {
      const auto entry = in_flight.extract(ended.tag);
      if (!entry || ended.result != block) throw std::runtime_error{entry ? outcome(ended.result) : "ended twice"};
      if (!is_over) send(entry.mapped());
    }
  }
  say(std::to_string(last_tag));
}

void overfill(const Stack& stack) {
  const Queue queue{stack, 3, 4 * block};
  std::vector<weir_request> requests;
  for (uint64_t index = 0; index < 4; ++index) requests.push_back(request_for(queue, WEIR_READ, index, index));
  std::array<weir_completion, 4> room{};
  say(std::to_string(queue.submit(requests)));
  say(std::to_string(queue.submit(requests)));
  say(std::to_string(queue.reap(room, 4).size()));
  requests[0].data = room.data();
  say(outcome(weir_submit(queue.get(), requests.data(), 1)));
}

void open_many(const Stack& stack) {
  std::vector<Queue> queues;
  while (queues.size() < 100) queues.emplace_back(stack, 1, size_t{1} << 20U);
}

/// Every child has its queue before any makes a request.
void crowd(const Stack& stack) {
  constexpr int children = 256;
  read_once(stack);
  auto* arrived =
      static_cast<std::atomic<int>*>(mmap(nullptr, block, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  for (int child = 0; child < children; ++child) {
    if (fork() != 0) continue;
    std::vector<std::byte> seen(block);
    bool is_well = stack.read(seen, 0) == block;
    for (++*arrived; *arrived < children;) usleep(20'000);
    for (int round = 0; round < 100; ++round) is_well = is_well && stack.read(seen, 0) == block;
    _exit(is_well ? 0 : 1);
  }
  int well = 0;
  for (int status = 0; wait(&status) > 0;) well += status == 0 ? 1 : 0;
  say(std::to_string(well));
}

void ask(const Stack& stack) {
  weir::client::set_context("flush");
  auto first = stack.ask(WEIR_WRITE, "/db/1.sst", 3000);
  auto second = stack.ask(WEIR_WRITE, "/db/2.sst", 3000);
  first.report(1000);
  second.report(200);
  weir::client::clear_context();
  stack.ask(WEIR_READ, nullptr, 50).report(50);
}

const std::map<std::string, void (*)(const Stack&)> cases{
    {"exercise", exercise},           {"read", read_once}, {"read_twice", read_twice},
    {"write_last", write_last_block}, {"stream", stream},  {"overfill", overfill},
    {"open_many", open_many},         {"crowd", crowd},    {"ask", ask}};

}  // namespace

int main(int count, char** words) try {
  if (count != 3) return 2;
  cases.at(words[1])(Stack{words[2]});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
