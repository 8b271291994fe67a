import { Table, TagsInput } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { api } from "../../api/client";
import { useFormat } from "../../components/format";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { TokenEnd, TokenForm } from "../admin/issuing";
import { Secret } from "../admin/Secret";
import { toYaml } from "../rules/yaml";
import { Listing } from "../setup/editing/Listing";
import { useLabels } from "./fleet";

function NewEnrolment(): ReactNode {
  const [t, known] = [useT(), useLabels()];
  const [labels, setLabels] = useState<string[]>([]);
  const add = api.useMutation("post", "/api/v1/enrolments", { meta: { quiet: true } });
  return (
    <>
      <TokenForm life="7d" making={add} onMake={(token, then) => add.mutate({ body: token }, then)}>
        <TagsInput
          label={t("Labels", "标签")}
          description={t("For the agent's file. They do not limit the token.", "写入采集端的文件，不限制令牌。")}
          inputWrapperOrder={["label", "input", "description"]}
          w={320}
          splitChars={[",", " "]}
          data={known.data?.map(({ label }) => label)}
          value={labels}
          onChange={setLabels}
        />
      </TokenForm>
      {add.data?.secret && (
        <Secret
          label={t("The agent's file", "采集端的配置文件")}
          about={t(
            "Copy it now: the token is not shown again. Save it on the host, correct the address if the host knows this server by another, and start: millrace run -c FILE",
            "请立即复制，令牌之后不再显示。将其保存到主机上；如果主机用其他地址访问本服务器，请修改地址，然后运行：millrace run -c FILE",
          )}
          value={toYaml({ enrol: { server: window.location.origin, token: add.data.secret, labels } })}
          onClose={add.reset}
        />
      )}
    </>
  );
}

export function Enrolments(): ReactNode {
  const [t, format] = [useT(), useFormat()];
  const query = api.useQuery("get", "/api/v1/enrolments", {});
  const revoke = api.useMutation("delete", "/api/v1/enrolments/{id}");
  const effect = t(
    "No more agents can enrol with it. Those that have, stay.",
    "之后无法再用它注册，已注册的采集端不受影响。",
  );
  const heads = [t("For", "用途"), t("Made by", "创建者"), t("Made", "创建时间"), t("Expires", "过期"), ""];
  return (
    <>
      <NewEnrolment />
      <Loaded query={query}>
        {(tokens) =>
          tokens.length === 0 ? (
            <Empty
              title={t("No enrolment tokens", "没有注册令牌")}
              hint={t("Any number of agents can enrol with one.", "一个令牌可供任意数量的采集端注册。")}
            />
          ) : (
            <Listing heads={heads} items={tokens}>
              {(token) => (
                <Table.Tr key={token.id}>
                  <Table.Td fw={600}>{token.name}</Table.Td>
                  <Table.Td>{token.author}</Table.Td>
                  <Table.Td>{format.time(token.created)}</Table.Td>
                  <TokenEnd
                    token={token}
                    effect={effect}
                    onRevoke={() => revoke.mutate({ params: { path: { id: token.id } } })}
                  />
                </Table.Tr>
              )}
            </Listing>
          )
        }
      </Loaded>
    </>
  );
}
