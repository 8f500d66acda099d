#include "tests/support/wait.h"

static const int64_t SHORTEST_NAP_NS = 50 * NS_PER_US, LONGEST_NAP_NS = 5 * NS_PER_MS;

bool nap_unless_overdue(int64_t since_ns, double seconds)
{
    int64_t waited_ns = clock_now_ns() - since_ns, nap_ns = SHORTEST_NAP_NS + waited_ns / 8;
    if ((double)waited_ns > seconds * NS_PER_S)
        return false;
    clock_sleep(nap_ns < LONGEST_NAP_NS ? nap_ns : LONGEST_NAP_NS);
    return true;
}
