// Stands in for /etc/protocols in the bundled nft.
//
// Without that file nft takes "tcp" but lists it as "6". kube-proxy compares what it lists with what
// it wants, takes the two for different map elements, and deletes the one it has just written.

#include <netdb.h>
#include <netinet/in.h>
#include <stddef.h>

static char *no_aliases[] = {NULL};

static struct protoent protocols[] = {
    {"icmp", no_aliases, IPPROTO_ICMP},
    {"tcp", no_aliases, IPPROTO_TCP},
    {"udp", no_aliases, IPPROTO_UDP},
    {"ipv6-icmp", no_aliases, IPPROTO_ICMPV6},
    {"sctp", no_aliases, IPPROTO_SCTP},
};

static struct protoent *find(int number) {
  for (size_t i = 0; i < sizeof protocols / sizeof *protocols; i++)
    if (protocols[i].p_proto == number)
      return &protocols[i];
  return NULL;
}

struct protoent *getprotobynumber(int number) { return find(number); }

// Newer releases of nft call the reentrant form.
int getprotobynumber_r(int number, struct protoent *entry, char *buffer, size_t size, struct protoent **result) {
  *result = find(number);
  if (*result != NULL) {
    *entry = **result;
    *result = entry;
  }
  return 0;
}
