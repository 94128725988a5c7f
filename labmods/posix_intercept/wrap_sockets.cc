// Sending a descriptor shares it as a fork does; see copies.hpp and store/sharing.hpp.
#include <sys/socket.h>

#include "copies.hpp"
#include "exact.hpp"
#include "guest/door/copies.hpp"
#include "pointers.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

bool must_see_sent() { return store::is_open() || needs(Needs::copies); }

[[gnu::noinline]] void prepare_to_send(msghdr message) {
  if (message.msg_controllen == 0 || !is_readable(message.msg_control, message.msg_controllen)) return;
  guest::each_sent_descriptor(message, [](int descriptor) {
    if (copy_tag_of(descriptor) != 0) move_to_source(descriptor);
    store::share(descriptor);
  });
}

}  // namespace

WEIR_WRAP(ssize_t, sendmsg, int socket, const msghdr* message, int flags) {
  if (must_see_sent() && is_readable(message, sizeof *message)) prepare_to_send(*message);
  return next_sendmsg(socket, message, flags);
}
WEIR_WRAP(int, sendmmsg, int socket, mmsghdr* messages, unsigned count, int flags) {
  for (unsigned index = 0; index < count && must_see_sent() && is_readable(messages + index, sizeof *messages); ++index)
    prepare_to_send(messages[index].msg_hdr);
  return next_sendmmsg(socket, messages, count, flags);
}

}  // namespace weir::intercept
