package run

// Code stands beside a sentence in a record, so that no program has to read the sentence. A record
// may lack it, as the first release writes none, or hold one that only a later release knows.
type Code string

// What a run waits for.
const (
	CodeWorkersStopping Code = "workers_stopping"
	CodeTooFewMembers   Code = "too_few_members"
	CodeMembersStarting Code = "members_starting"
	CodeWarming         Code = "warming"
	CodePreparing       Code = "preparing"
	CodeBackoff         Code = "backoff"
	CodeHandover        Code = "handover"
	// CodeNoRoom means that Nomad cannot place some of the job's allocations.
	CodeNoRoom Code = "no_room"
)

// How a run ended, or why a member is set aside.
const (
	CodeFinished       Code = "finished"
	CodeFatalExit      Code = "fatal_exit_code"
	CodeNoRestartsLeft Code = "no_restarts_left"
	CodeStartFailed    Code = "start_failed"
	CodeJoinTimeout    Code = "join_timeout"
	CodeStopTimeout    Code = "stop_timeout"
	CodeTimeLimit      Code = "time_limit"
	CodeBadSize        Code = "bad_size"
	// CodeNotTolerated means that Policy.Tolerance does not allow for what happened.
	CodeNotTolerated    Code = "not_tolerated"
	CodeRepeatedFailure Code = "repeated_failure"
)
