package nvidia

// These lists follow the column "immediate action" of NVIDIA's Xid catalog of October 2025. An Xid that
// is in neither keeps its GPU out for xid_cooldown.
var (
	// harmlessXids call for no action, or only for a restart of the program.
	harmlessXids = []uint64{
		14, 37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161,
		8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85, 86, 88, 89,
		containedErrorXid, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105,
		126, 127, 128, 129, 130, 131, 132, 133, 134, 135, 139,
		// These only accompany another.
		45, 154,
		// The catalog asks for a reset, but a job's own kernel can cause it. The driver's recovery action decides.
		109,
	}
	// resetXids call for a reset of the GPU, or of the machine.
	resetXids = []uint64{46, 48, 62, 64, 79, 95, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158}
)

// containedErrorXid tells of damaged memory that has harmed one program, and nothing else.
const containedErrorXid = 94
