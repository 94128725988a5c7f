#include "client/blocking_call.hpp"

#include <fmt/core.h>

#include <climits>
#include <weir/text.hpp>

namespace weir::native {

/// A larger call is made in pieces, so that a thread's buffer fits a container's /dev/shm.
constexpr size_t largest_piece = (4_MiB).count;

BlockingCall::BlockingCall(NativeStack& stack) : FileClient{mount_point_of(stack), largest_piece}, stack_{stack} {}

int BlockingCall::reserve(size_t size) {
  if (stack_.source()->has_port()) {
    if (buffer_.size() < size) buffer_ = kv::Buffer{size};
    data_ = buffer_.data();
    return 0;
  }
  Result<std::unique_ptr<NativeQueue>> queue = stack_.borrow(size);
  if (!queue) {
    // Where requests name keys or files, ENOENT would be taken to be about one of those.
    const bool has_gone = queue.error().fault == Fault::not_found && !stack_.source()->facts.mount.starts_with("blk::");
    is_explained_ = true;
    return has_gone ? refuse(ESHUTDOWN, queue.error().text()) : refuse(queue.error());
  }
  queue_ = std::move(*queue);
  data_ = queue_->buffer().data();
  return 0;
}

void BlockingCall::release() {
  if (queue_) stack_.give_back(std::move(queue_), is_kept_);
}

int64_t BlockingCall::exchange(Description description, std::string_view path, std::string_view target) {
  if (!queue_) {
    Request request{.op = description.op,
                    .size = {description.size},
                    .path = path,
                    .offset = description.offset,
                    .data = {data_, description.op != Op::discard ? description.size : 0},
                    .argument = description.argument,
                    .target = target,
                    .flags = description.flags};
    return call_port(request);
  }
  RingClient::Answer answer{.result = queue_->check_text(path.size() + target.size())};
  is_explained_ = answer.result != 0;
  if (!is_explained_) answer = queue_->exchange(description, path, target, waiter_);
  is_kept_ = answer.wait == RingClient::Wait::ready;
  is_explained_ = is_explained_ || !is_kept_;
  error_ = std::min<int64_t>(answer.result, 0);
  return answer.result;
}

int64_t BlockingCall::exchange_data(const Description& description, size_t size, std::string_view path,
                                    std::string_view target, FunctionRef<void(std::byte*)> before,
                                    FunctionRef<void(const std::byte*, int64_t)> after) {
  if (const int error = reserve(size); error != 0) return error;
  before(data_);
  const int64_t result = exchange(description, path, target);
  if (!is_explained_) after(data_, result);
  release();
  return result;
}

int64_t BlockingCall::call_port(Request& request) {
  const bool fits = std::max(request.path.size(), request.target.size()) <= PATH_MAX;
  const int64_t result = fits ? stack_.source()->call(request, waiter_) : -ENAMETOOLONG;
  error_ = std::min<int64_t>(result, 0);
  return result;
}

int64_t BlockingCall::transfer_in_place(Op op, const guest::Place& file, std::span<std::byte> data, uint64_t offset,
                                        bool appends) {
  const size_t piece = op == Op::write && appends ? files::largest_transfer : largest_piece;
  for (size_t done = 0;;) {
    const std::span part = data.subspan(done, std::min(piece, data.size() - done));
    Request request{.op = op,
                    .size = {part.size()},
                    .path = file.path,
                    .offset = offset == files::at_position ? offset : offset + done,
                    .data = part,
                    .argument = file.start.handle};
    const int64_t moved = call_port(request);
    if (moved < 0) return done == 0 ? moved : static_cast<int64_t>(done);
    done += std::min(static_cast<size_t>(moved), part.size());
    if (done == data.size() || moved < std::ssize(part)) return static_cast<int64_t>(done);
  }
}

int64_t BlockingCall::carry_out(Request& request) {
  if (stack_.source()->has_port()) return call_port(request);
  const std::span data = request.data;
  const auto send = [&](std::byte* buffer) {
    if (request.op == Op::write) std::copy_n(data.data(), data.size(), buffer);
  };
  const auto take = [&](const std::byte* buffer, int64_t size) {
    if (request.op != Op::write) std::copy_n(buffer, std::clamp<int64_t>(size, 0, std::ssize(data)), data.data());
  };
  const Description description{.offset = request.offset,
                                .size = data.size(),
                                .argument = request.argument,
                                .flags = request.flags,
                                .op = request.op};
  return exchange_data(description, data.size(), request.path, request.target, send, take);
}

int64_t BlockingCall::explain(int64_t result, const char* verb, std::string_view path) const {
  if (result >= 0 || is_explained_) return result;
  const auto error = static_cast<int>(-result);
  return refuse(error, fmt::format("cannot {} {}in {}: {}", verb, path.empty() ? "" : in_quotes(path) + ' ',
                                   in_quotes(stack_.source()->facts.mount), kv::describe_error(error)));
}

}  // namespace weir::native
