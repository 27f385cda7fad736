package sandbox

import (
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == ChargeCommand {
		os.Exit(ChargeMain())
	}
	os.Exit(m.Run())
}
