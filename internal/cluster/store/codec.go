package store

import (
	"crypto/sha256"
	"fmt"
	"hash/fnv"

	"nomad-driver-elastic/internal/base/format"
	"nomad-driver-elastic/internal/core/run"
)

// Format is the version of every JSON value in Consul.
const Format = 1

const (
	// maxValue leaves room for base64 within Consul's 512 KiB limit on a transaction.
	maxValue = 360 << 10
	// Up to inlineSeats, a generation stays in the run record.
	inlineSeats = 48
	// A page ends after a member whose id hashes to 0 modulo meanPageSeats. So replacing or
	// removing one member changes one page, and the others need not be read again.
	meanPageSeats = 32
	maxPageSeats  = 128
)

type runValue struct {
	Format int `json:"format"`
	*run.Run
	// Pages stands in for the generation's seats.
	Pages []string `json:"seat_pages,omitempty"`
}

type memberValue struct {
	Format int `json:"format"`
	*run.Member
}

type pageValue struct {
	Format int        `json:"format"`
	Seats  []run.Seat `json:"seats"`
}

func encode(what string, value any) ([]byte, error) {
	data, err := format.Encode(value)
	if err == nil && len(data) > maxValue {
		err = fmt.Errorf("%s takes %d bytes, over the limit of %d", what, len(data), maxValue)
	}
	return data, err
}

func encodeMember(member run.Member) ([]byte, error) {
	return encode("the member record", memberValue{Format, &member})
}

func decodeMember(id string, data []byte) (*run.Member, error) {
	value := memberValue{Member: &run.Member{}}
	if err := format.Decode(data, &value, Format); err != nil {
		return nil, err
	}
	if value.ID != id {
		return nil, fmt.Errorf("it holds the id %.40q", value.ID)
	}
	return value.Member, value.Check()
}

// encodeRun returns the run record and, for a large generation, its pages by name.
func encodeRun(whole *run.Run) (record []byte, pages map[string][]byte, err error) {
	value := runValue{Format: Format, Run: whole}
	if seats := whole.Generation.Seats; len(seats) > inlineSeats {
		head := *whole
		head.Generation.Seats, value.Run, pages = nil, &head, map[string][]byte{}
		for len(seats) > 0 {
			n := pageLength(seats)
			page, err := encode("a page of seats", pageValue{Format, seats[:n]})
			if err != nil {
				return nil, nil, err
			}
			name := pageName(page)
			pages[name], value.Pages, seats = page, append(value.Pages, name), seats[n:]
		}
	}
	record, err = encode("the run record", value)
	return record, pages, err
}

func pageLength(seats []run.Seat) int {
	limit := min(len(seats), maxPageSeats)
	for i := range limit {
		hash := fnv.New32a()
		_, _ = hash.Write([]byte(seats[i].Member))
		if hash.Sum32()>>8%meanPageSeats == 0 {
			return i + 1
		}
	}
	return limit
}

func pageName(page []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(page)) }

func decodeRun(data []byte) (runValue, error) {
	value := runValue{Run: &run.Run{}}
	err := format.Decode(data, &value, Format)
	return value, err
}

func decodePage(name string, data []byte) ([]run.Seat, error) {
	if pageName(data) != name {
		return nil, fmt.Errorf("its page %.20q is missing or altered", name)
	}
	var value pageValue
	err := format.Decode(data, &value, Format)
	return value.Seats, err
}
