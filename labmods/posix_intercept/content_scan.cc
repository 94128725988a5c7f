// Showing a call's data to the stacks in which a module reads it, such as a scanner.
#include "transfer.hpp"

#include "guest/door/file_client.hpp"
#include "pointers.hpp"

namespace weir::intercept {
namespace {

constexpr size_t window = (1_MiB).count;
/// So that what lies across the end of a window is whole in the next.
constexpr size_t overlap = 4096;

using guest::for_each_part;

/// It asks for no bytes and no call, and passes schedulers, so only the modules that read data notice it.
int scan_in(guest::MappedStack& stack, std::string_view path, const Transfer& transfer, size_t done, size_t size) {
  constexpr size_t text_size = guest::Queues::text_size;
  ThreadName thread_name;
  const Caller caller = current_caller(stack.shape->reads_thread, thread_name);
  guest::GuestQueue* queue = queues.borrow(stack, caller, !is_confined(), text_size + window);
  if (queue == nullptr) return 0;
  std::byte* data = &queue->rings().buffers[text_size];
  for_each_part(transfer.parts, done, size,
                [&](std::span<std::byte> part) { data = std::copy_n(part.data(), part.size(), data); });
  StoppableWaiter waiter{transfer.stop};
  const RingClient::Answer answer =
      queue->call({.offset = text_size,
                   .size = transfer.size,
                   .argument = size,
                   .message = Message::nested_ask,
                   .op = transfer.op,
                   .is_continuation = 1},
                  {guest::head_of(path, PATH_MAX), {}, caller.context, caller.thread}, waiter);
  if (answer.is_grant) queue->report(0);
  // After an expedited ask the ring may be full, since it may still hold the message that said so.
  guest::Queues::give_back(*queue, stack, answer.wait == RingClient::Wait::ready && !waiter.is_expedited());
  return answer.result == -ESHUTDOWN || answer.result == -ECANCELED ? 0 : static_cast<int>(-answer.result);
}

}  // namespace

[[gnu::noinline]] int scan_data(std::string_view path, const Transfer& transfer, size_t done, size_t size) {
  int refusal = 0;
  for_each_part(transfer.parts, done, size, [&](std::span<std::byte> part) {
    if (!is_readable(part.data(), part.size())) refusal = EFAULT;
  });
  if (refusal != 0) return refusal;
  std::array<guest::MappedStack*, guest::max_stacks_of_a_file> found;
  for (guest::MappedStack* stack : std::span{found}.first(stacks.find(path, found))) {
    for (size_t at = 0; stack->shape->reads_data && refusal == 0 && at < size; at += window - overlap) {
      refusal = scan_in(*stack, path, transfer, done + at, std::min(window, size - at));
      if (at + window >= size) break;
    }
    stack->release();
  }
  if (refusal != 0 && transfer.op == Op::read) {
    for_each_part(transfer.parts, done, size, [](std::span<std::byte> part) { std::ranges::fill(part, std::byte{}); });
  }
  return refusal;
}

}  // namespace weir::intercept
