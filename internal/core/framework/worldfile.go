package framework

import "encoding/json"

const (
	worldFileName   = "world.json"
	worldFileFormat = 1
)

// worldFile is the content of ELASTIC_WORLD_FILE. It is the same on every member.
// Programs read it, so a field may be added but not changed.
type worldFile struct {
	Format     int    `json:"format"`
	Job        string `json:"job"`
	Generation uint64 `json:"generation"`
	Restarts   int    `json:"restart_count"`
	worldFileGroup
	Roles   map[string]worldFileGroup `json:"roles"`
	Members []worldFileMember         `json:"members"`
}

type worldFileGroup struct {
	WorldSize  int    `json:"world_size"`
	NumNodes   int    `json:"num_nodes"`
	MasterAddr string `json:"master_addr"`
	MasterPort int    `json:"master_port"`
}

type worldFileMember struct {
	NodeRank      int    `json:"node_rank"`
	Role          string `json:"role"`
	Node          string `json:"node"`
	Alloc         string `json:"alloc"`
	Address       string `json:"address"`
	Workers       int    `json:"workers"`
	FirstRank     int    `json:"first_rank"`
	FirstRoleRank int    `json:"first_role_rank"`
	Ports         []int  `json:"ports"`
	DeviceType    string `json:"device_type"`
}

func (g *group) describe() worldFileGroup {
	return worldFileGroup{WorldSize: g.size, NumNodes: len(g.seats), MasterAddr: g.masterAddress(), MasterPort: g.masterPort}
}

func (w *world) describe() ([]byte, error) {
	file := worldFile{
		Format: worldFileFormat, Job: w.task.Job, Generation: w.generation.Number, Restarts: w.generation.Restarts,
		worldFileGroup: w.all.describe(),
		Roles:          map[string]worldFileGroup{},
		Members:        make([]worldFileMember, len(w.all.seats)),
	}
	for name, role := range w.roles {
		file.Roles[name] = role.describe()
	}
	rank, roleRanks := 0, map[string]int{}
	for i, seat := range w.all.seats {
		file.Members[i] = worldFileMember{
			NodeRank: i, Role: seat.Role, Node: seat.Node, Alloc: seat.Alloc, Address: seat.Address, Workers: seat.Workers,
			FirstRank: rank, FirstRoleRank: roleRanks[seat.Role],
			Ports: append([]int{}, seat.Ports...), DeviceType: seat.DeviceType,
		}
		rank += seat.Workers
		roleRanks[seat.Role] += seat.Workers
	}
	return json.Marshal(file)
}
