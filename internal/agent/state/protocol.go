package state

// A worker opens two lines to its agent: one for its calls, and one for the agent's orders. Each
// message is one packet of JSON. The other end is python/nomad_elastic/state/agent.py.

const (
	// socketVariable holds the name of an abstract socket, a space, and a secret.
	socketVariable = "ELASTIC_STATE_SOCKET"
	// protocolVersion guards against a package that was installed in front of the agent's own.
	protocolVersion = 1
	maxMessage      = 64 << 10
)

// The kinds of call. A line begins with one of the first two.
const (
	callOpenCalls  = "calls"
	callOpenOrders = "orders"
	// callResume asks what there is to resume from, and callOpen for one of its files.
	callResume = "resume"
	callOpen   = "open"
	// callBegin enters the loop, callDescribe follows its first step, and callLeave ends it, with the step if that was its last.
	callBegin    = "begin"
	callDescribe = "describe"
	callLeave    = "leave"
	// callOffer gets two files to write, unless the state is not wanted. One of the next two then follows.
	callOffer    = "offer"
	callWritten  = "written"
	callWithdraw = "withdraw"
	callNote     = "note"
)

type call struct {
	Kind       string `json:"kind"`
	Protocol   int    `json:"protocol"`
	Secret     string `json:"secret"`
	Generation int64  `json:"generation"`
	Rank       int    `json:"rank"`
	Part       string `json:"part"`
	Step       int64  `json:"step"`
	// Head and Body are sizes.
	Head      int64 `json:"head"`
	Body      int64 `json:"body"`
	Sharded   bool  `json:"sharded"`
	Rescuable bool  `json:"rescuable"`
	// Sample is a sum over some weights, which replicas have in common.
	Sample float64 `json:"sample"`
	// OnDevice says that an offered state is from an accelerator.
	OnDevice bool `json:"on_device"`
	// Failing says that the loop was left in the middle of a step.
	Failing bool `json:"failing"`
	// Text is a note, or the trainer's own checkpoint that a loop begins from.
	Text string `json:"text"`
}

type answer struct {
	Error string `json:"error,omitempty"`
	Step  int64  `json:"step"`
	Ranks int    `json:"ranks,omitempty"`
	Size  int64  `json:"size"`
	// Run is the ID of the run, by which a trainer's checkpoints are told from those of earlier ones.
	Run string `json:"run,omitempty"`
	// Text is for the worker's log.
	Text string `json:"text,omitempty"`
}

// The kinds of order. All but orderOpen get a reply.
const (
	// orderAsk shuts the worker's gate, and asks for the first step at which it can stop.
	orderAsk = "ask"
	// orderAim opens the gate, and has the worker save at a step. With Hold it then waits for orderOpen.
	orderAim  = "aim"
	orderOpen = "open"
	orderPing = "ping"
	// orderRescue has it save its newest whole step at once, and make no further one.
	orderRescue = "rescue"
)

type order struct {
	ID   int    `json:"id"`
	Kind string `json:"kind"`
	Step int64  `json:"step"`
	Hold bool   `json:"hold"`
}

type reply struct {
	ID    int    `json:"id"`
	Error string `json:"error"`
	Step  int64  `json:"step"`
	// Seconds is for how long a save held up the training.
	Seconds float64 `json:"seconds"`
}
