#include "content_scan.hpp"

#include "guest/door/hurrying.hpp"
#include "pointers.hpp"

namespace weir::intercept {
namespace {

constexpr size_t window = (1_MiB).count;
/// So that what lies across the end of a window is whole in the next.
constexpr size_t overlap = 4096;

template <class Visit>
void for_each_part(std::span<const iovec> parts, size_t skipped, size_t size, Visit visit) {
  for (const iovec& part : parts) {
    const size_t start = std::min(skipped, part.iov_len);
    const size_t length = std::min(part.iov_len - start, size);
    visit(std::span{static_cast<std::byte*>(part.iov_base) + start, length});
    skipped -= start;
    size -= length;
  }
}

/// It asks for no bytes and no call, and passes schedulers, so only the modules that read data notice it.
int show_to(guest::MappedStack& stack, std::string_view path, const Transfer& transfer, size_t done, size_t size) {
  constexpr size_t text_size = guest::Queues::text_size;
  ThreadName thread_name;
  const Caller caller = current_caller(stack.shape->reads_thread, thread_name);
  guest::GuestQueue* queue = queues.borrow(stack, caller, !is_confined(), text_size + window);
  if (queue == nullptr) return 0;
  RingClient& end = queue->end;
  const Description description{.offset = text_size,
                                .size = transfer.size,
                                .argument = size,
                                .path_length = static_cast<uint16_t>(std::min<size_t>(path.size(), 4096)),
                                .context_length = static_cast<uint8_t>(std::min<size_t>(caller.context.size(), 240)),
                                .thread_length = static_cast<uint8_t>(caller.thread.size()),
                                .message = Message::nested_ask,
                                .op = transfer.op,
                                .is_continuation = 1};
  char* text = std::copy_n(path.begin(), description.path_length, reinterpret_cast<char*>(end.rings().buffers.data()));
  std::ranges::copy(caller.thread, std::copy_n(caller.context.begin(), description.context_length, text));
  std::byte* data = &end.rings().buffers[text_size];
  for_each_part(transfer.parts, done, size,
                [&](std::span<std::byte> part) { data = std::copy_n(part.data(), part.size(), data); });
  end.push(description);
  end.ring();
  // It is never given up, or data would go by unseen.
  const auto is_expedited = [&](bool /*has_waited*/) { return transfer.stop.is_requested(); };
  const RingClient::Wait wait = wait_or_hurry(end, 0, false, queues.timeout(), is_expedited, RingClient::sleep_on);
  if (wait != RingClient::Wait::ready) {
    guest::Queues::discard(*queue);
    return 0;
  }
  const RingClient::Answer answer = end.pop();
  if (answer.is_grant) {
    end.push({.message = Message::report});
    end.ring();
  }
  // The ring may be full: it may still hold a message that expedited the ask.
  transfer.stop.is_requested() ? guest::Queues::discard(*queue) : guest::Queues::give_back(*queue, stack);
  return answer.result == -ESHUTDOWN || answer.result == -ECANCELED ? 0 : static_cast<int>(-answer.result);
}

}  // namespace

[[gnu::noinline]] int show_data(std::string_view path, const Transfer& transfer, size_t done, size_t size) {
  int refusal = 0;
  for_each_part(transfer.parts, done, size, [&](std::span<std::byte> part) {
    if (!is_readable(part.data(), part.size())) refusal = EFAULT;
  });
  if (refusal != 0) return refusal;
  std::array<guest::MappedStack*, guest::max_stacks_of_a_file> found;
  for (guest::MappedStack* stack : std::span{found}.first(stacks.find(path, found))) {
    for (size_t at = 0; stack->shape->reads_data && refusal == 0 && at < size; at += window - overlap) {
      refusal = show_to(*stack, path, transfer, done + at, std::min(window, size - at));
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
