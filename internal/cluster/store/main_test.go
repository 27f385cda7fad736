package store_test

import (
	"testing"

	"nomad-driver-elastic/internal/cluster/store"
	"nomad-driver-elastic/internal/testkit/realconsul"
)

func TestMain(m *testing.M) {
	store.RealConsul = realconsul.Client
	realconsul.Main(m)
}
