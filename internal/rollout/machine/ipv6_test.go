package machine

import (
	"fmt"
	"strings"
	"testing"
)

func TestOnlyLastingIPv6AddressesCount(t *testing.T) {
	var got []string
	for _, a := range parseIPv6(strings.Split(`00000000000000000000000000000001 01 80 10 80       lo
fe800000000000000000000000000001 02 40 20 80     eth0
20010db8000000000000000000000abc 02 40 00 01     eth0
20010db8000000000000000000000064 02 40 00 22     eth0
fd000000000000000000000000000001 0b 75 00 82   atoll0
20010db800000000000000000000000a 02 40 00 00     eth0`, "\n")) {
		got = append(got, fmt.Sprint(a.Prefix, " ", a.Interface, " ", a.Usable() && !a.Secondary))
	}
	if text := strings.Join(got, ", "); text != "2001:db8::a/64 eth0 true, 2001:db8::64/64 eth0 false, fd00::1/117 atoll0 false" {
		t.Errorf("got %s", text)
	}
}
